"""What needs no MPI: a single process, bad arguments, and reading the launcher's variables."""

import pytest

import wgtensor as wg
from benchmarks import exchange
from tests.cli.support import small_config
from tests.runtime.scripts import run
from tests.runtime.test_adapters import chosen, offer
from wgtensor import distributed, nn
from wgtensor.runtime import launcher


def test_a_single_process_needs_no_mpi():
    code = """
        sys.modules["mpi4py"] = None
        from wgtensor import distributed
        distributed.init()
        x = wg.tensor([2.0], requires_grad=True)
        x.grad = wg.tensor([3.0])
        distributed.broadcast_parameters([x])
        distributed.average_gradients([x])
        distributed.barrier()
        print(distributed.rank(), distributed.size(), x.item(), x.grad.item())
        print(distributed.average(2), distributed.any_rank(0), distributed.broadcast("text"))
    """
    assert run(code) == ["0 1 2.0 3.0", "2.0 False text"]


def test_under_a_launcher_a_missing_extra_is_an_error():
    code = """
        sys.modules["mpi4py"], sys.stderr = None, sys.stdout
        from wgtensor.cli import main
        main(["train"])
    """
    (line,) = run(code, status=1, PMI_RANK="1", PMI_SIZE="2")
    assert 'pip install ".[mpi]"' in line and "mpich" in line


def test_a_launcher_from_another_mpi_is_an_error():
    code = """
        from types import SimpleNamespace
        lonely = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", (5, 0, 0)))
        sys.modules["mpi4py"] = SimpleNamespace(MPI=lonely)
        try:
            wg.distributed.rank()
        except ImportError as error:
            print(error)
    """
    (line,) = run(code, OMPI_COMM_WORLD_RANK="1", OMPI_COMM_WORLD_SIZE="4")
    assert "started 4 processes, but MPI sees 1" in line and "MPICH" in line


@pytest.mark.parametrize(
    ("variables", "count", "local_rank"),
    [
        ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 SLURM_LOCALID=0", 8, 1),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=3", 4, 3),
        ("PMIX_RANK=2 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=2", 4, 2),
        ("PMIX_RANK=2", None, 0),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=2", 1, 0),
        ("PMI_RANK= PMI_SIZE=many", 1, 0),
    ],
)
def test_launchers(monkeypatch, variables, count, local_rank):
    for each in variables.split():
        monkeypatch.setenv(*each.split("="))
    assert (launcher.process_count(), launcher.local_rank()) == (count, local_rank)


def test_local_ranks_take_the_best_adapters_in_turn(monkeypatch):
    gpus = [("A", "DiscreteGPU", "Vulkan"), ("B", "DiscreteGPU", "Vulkan"), ("A again", "DiscreteGPU", "D3D12")]
    offer(monkeypatch, ("Small", "IntegratedGPU", "Vulkan"), *gpus)
    monkeypatch.setenv("PMI_RANK", "9")
    for local_rank, name in enumerate("ABAB"):
        monkeypatch.setenv("MPI_LOCALRANKID", str(local_rank))
        assert (chosen(), chosen("small")) == (name, "Small")


@pytest.mark.parametrize("name", ["average_gradients", "broadcast_parameters", "any_rank", "broadcast"])
def test_an_exchange_cannot_be_recorded(name):
    x = wg.ones(2)
    with pytest.raises(wg.CaptureError, match=f"distributed.{name} cannot be recorded"):
        wg.capture(lambda: getattr(distributed, name)([x]))()


@pytest.mark.parametrize("function", [distributed.average_gradients, distributed.broadcast_parameters])
def test_arguments_that_are_not_tensors(function):
    model = nn.Linear(2, 2)
    for wrong in (model, model.named_parameters(), model.state_dict()):
        with pytest.raises(TypeError, match=f"{function.__name__}: needs tensors"):
            function(wrong)
    with pytest.raises(ValueError, match="used once"):
        function(iter(()))


def test_the_benchmark_alone():
    results = exchange.measure(config=small_config(256, None))
    assert (results["ranks"], results["gradient_bytes"]) == (1, 4 * 7664)


def test_the_projection():
    # A gigabyte at a gigabyte a second takes 1.75 s among 8, and 1.96875 s among 64.
    rows = exchange.project(exchange_ms=250, nbytes=10**9, step_ms=1000, network_gbits=[8])
    assert [(row["gpus"], row["exchange_ms"], row["accumulate"]) for row in rows] == [(8, 2000, 18), (64, 2219, 20)]
