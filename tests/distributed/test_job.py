"""Exchanges between real ranks, and the ways in which a job can end."""

import json
import re

import numpy as np
import pytest

from tests.distributed.support import mpiexec, needs_mpi, script

pytestmark = needs_mpi


def test_exchanges_between_three_ranks():
    assert mpiexec(["-m", "tests.distributed.on_every_rank"], ranks=3).stdout == "passed on 3 ranks\n"


@pytest.mark.slow
def test_the_example_learns_as_one_process_does():
    alone, together = (mpiexec(["examples/data_parallel.py"], ranks=ranks).stdout for ranks in (1, 2))
    expected, found = ([float(each) for each in re.findall(r"loss (\S+)", out)] for out in (alone, together))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert found[-1] < found[0] / 2 and "identical on 2 rank" in together


@pytest.mark.slow
def test_the_benchmark_checks_a_real_exchange():
    code = """
        import json
        from benchmarks.exchange import measure
        from tests.cli.support import small_config
        results = measure(config=small_config(256, None))
        if distributed.rank() == 0:
            print(json.dumps(results))
    """
    assert json.loads(mpiexec(script(code)).stdout)["ranks"] == 2


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'\nThis happened on rank 1 of 2"),
        ("sys.exit(3)", "barrier: rank 1 has ended"),
        ("sys.exit(0)", "barrier: rank 1 has ended"),
        ("os._exit(2)", ""),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
    ],
)
def test_a_rank_that_ends_early_fails_the_job(ending, message):
    code = f"""
        if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
            {ending}
        distributed.barrier()
        print("went on")
    """
    job = mpiexec(script(code), succeeds=False)
    assert message in job.stderr and "went on" not in job.stdout


def test_abort_sets_the_status():
    assert (
        mpiexec(script("distributed.abort(5) if distributed.rank() else time.sleep(999)"), succeeds=False).returncode
        == 5
    )


def test_a_rank_that_leaves_in_the_middle_of_an_exchange_fails_the_job():
    code = """
        from wgtensor.runtime.transfers import Gather
        if distributed.rank() == 0:
            Gather.finish = lambda *arguments: sys.exit(0)
        distributed.broadcast_parameters([wg.tensor([1.0])])
    """
    assert "rank 0 ended in the middle of broadcast_parameters" in mpiexec(script(code), succeeds=False).stderr


def test_one_rank_may_work_on_after_the_others_are_done():
    code = """
        distributed.barrier()
        if distributed.rank() == 0:
            time.sleep(0.5)
            print("saved")
    """
    assert mpiexec(script(code)).stdout == "saved\n"


def test_ctrl_c_on_a_waiting_rank_leaves_the_job_in_step():
    code = """
        waiter = distributed.broadcast(os.getpid())
        try:
            if distributed.rank() == 1:
                time.sleep(0.3)
                os.kill(waiter, signal.SIGINT)
                time.sleep(0.3)
            distributed.barrier()
        except KeyboardInterrupt:
            print("interrupted")
        assert distributed.average(distributed.rank()) == 0.5
    """
    assert mpiexec(script(code)).stdout == "interrupted\n"
