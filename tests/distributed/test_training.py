"""`wgtensor train` under mpiexec."""

import signal

import numpy as np
import pytest

from tests.cli.support import SMALL_RUN
from tests.distributed.support import mpiexec, needs_mpi, script
from tests.training.chats import write_chat_model, write_chats
from tests.training.support import TEXT, losses, read_metrics
from wgtensor.cli import main
from wgtensor.stream import stream

pytestmark = needs_mpi
RUN = f"{SMALL_RUN} --steps 6 --clip 1 -v 3 -m 2"
SHARED_RUN = f"{RUN} -b 1 --accumulate 2"

# Rank 1 runs the first argument just before step 4. Each rank leaves its weights and its count of exchanges.
WATCHED = """
    from wgtensor.cli import main
    from wgtensor.training.trainer import Trainer

    queue, average_gradients, trainers, exchanges = Trainer.queue, distributed.average_gradients, [], []

    def watched_queue(self, batch):
        trainers.append(self)
        if len(trainers) == 4 and distributed.rank() == 1:
            exec(sys.argv[1])
        return queue(self, batch)

    Trainer.queue = watched_queue
    distributed.average_gradients = lambda tensors: exchanges.append(average_gradients(tensors))
    status = main(sys.argv[2:])
    weights = np.concatenate([each.numpy().ravel() for each in trainers[0].model.parameters()])
    np.savez(f"rank{distributed.rank()}.npz", weights=weights, exchanges=len(exchanges), status=status)
    sys.exit(status)
"""


def train(folder, flags, at_step_4="pass", succeeds=True):
    (folder / "text.txt").write_bytes(TEXT.encode())
    return mpiexec([*script(WATCHED), at_step_4, *f"{flags} --out run".split()], cwd=folder, succeeds=succeeds)


def figures(run):
    return [row[name] for row in read_metrics(run) for name in ("train_loss", "grad_norm", "val_loss") if name in row]


def assert_ranks_agree(folder, exchanges, status=0):
    first, second = (dict(np.load(folder / f"rank{rank}.npz")) for rank in range(2))
    assert first["weights"].tobytes() == second["weights"].tobytes()
    assert [(each["exchanges"], each["status"]) for each in (first, second)] == [(exchanges, status)] * 2


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder and the output of a run on two ranks that nothing disturbs."""
    folder = tmp_path_factory.mktemp("whole")
    return folder, train(folder, SHARED_RUN).stdout


def test_two_ranks_train_as_one_process_with_the_doubled_batch(whole, monkeypatch):
    folder, out = whole
    monkeypatch.chdir(folder)
    assert main(f"{SHARED_RUN} -b 2 --out alone".split()) == 0
    found, expected = figures(folder / "run"), figures(folder / "alone")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert len(found) == 14 and out.count("train loss") == 6
    assert_ranks_agree(folder, exchanges=6)


@pytest.mark.slow
def test_the_loss_on_chats_is_one_mean_over_all_ranks(tmp_path, monkeypatch):
    """The ranks get unequal numbers of trained tokens, and at the end of an epoch one gets none."""
    write_chat_model(tmp_path / "chat"), write_chats(tmp_path / "chats.jsonl")
    run = "train --model chat --data chats.jsonl --val-data chats.jsonl -t 64 --epochs 2 -l 0.01 --lora 2"
    train(tmp_path, f"{run} -b 1 --accumulate 2")
    monkeypatch.chdir(tmp_path)
    assert main(f"{run} -b 4 --out alone".split()) == 0
    np.testing.assert_allclose(figures(tmp_path / "run"), figures(tmp_path / "alone"), rtol=0, atol=1e-5)
    assert_ranks_agree(tmp_path, exchanges=4)


@pytest.mark.slow
def test_a_killed_rank_fails_the_job_and_the_run_resumes_exactly(whole, tmp_path):
    train(tmp_path, f"{SHARED_RUN} -n 2", "os.kill(os.getpid(), signal.SIGKILL)", succeeds=False)
    assert "resuming after step 2" in train(tmp_path, "train --resume").stdout
    assert losses(tmp_path / "run") == losses(whole[0] / "run")
    assert (tmp_path / "run/model.safetensors").read_bytes() == (whole[0] / "run/model.safetensors").read_bytes()


@pytest.mark.slow
def test_sigterm_to_one_rank_stops_all_after_a_save(whole, tmp_path):
    job = train(tmp_path, SHARED_RUN, "os.kill(os.getpid(), signal.SIGTERM)", succeeds=False)
    assert "saved the checkpoint of step 4" in job.stdout and "mpiexec -n 2 wgtensor train" in job.stdout
    assert losses(tmp_path / "run") == losses(whole[0] / "run")[:4]
    assert job.returncode == 128 + signal.SIGTERM


@pytest.mark.slow
def test_a_nan_on_one_rank_stops_all_before_it_reaches_the_weights(tmp_path):
    job = train(tmp_path, f"{SHARED_RUN} -n 3", "self.model.ln_f.bias.grad = wg.full((16,), np.nan)", succeeds=False)
    assert job.stderr.count("step 4: the gradient is non-finite") == 1 and "step 3 is intact" in job.stderr
    assert "Traceback" not in job.stderr


@pytest.mark.slow
def test_an_overflow_on_one_rank_skips_the_step_on_all(tmp_path):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    train(tmp_path, f"{SHARED_RUN} --precision mixed", "self.model.ln_f.bias.grad = wg.full((16,), np.inf)")
    assert read_metrics(tmp_path / "run")[3]["skipped"]
    assert_ranks_agree(tmp_path, exchanges=6)


def test_a_mistake_that_only_rank_0_sees_ends_the_job(tmp_path):
    job = mpiexec(["-m", "wgtensor", "train", "--data", "missing.txt"], cwd=tmp_path, succeeds=False)
    assert job.stderr.count("wgtensor: error") == 1 and "missing.txt" in job.stderr and "Traceback" not in job.stderr
