import gc
import sys

import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.scripts import run
from wgtensor.runtime import transfers
from wgtensor.runtime.pool import Pool, size_class
from wgtensor.stream import stream

MIB = 1 << 20
FLOATS = MIB // 4


def used(name="allocated_bytes"):
    return wg.memory_stats()[name]


@pytest.fixture
def base():
    gc.collect()
    wg.empty_cache()
    wg.reset_peak_memory_stats()
    yield used()
    wg.set_memory_budget(None)


def test_statistics_follow_tensors_and_the_cache(base):
    x = wg.ones(FLOATS)
    assert used() == base + MIB
    del x
    assert (used(), used("reserved_bytes"), used("peak_allocated_bytes")) == (base, base + MIB, base + MIB)
    wg.empty_cache()
    assert used("reserved_bytes") == base


def test_emptying_the_cache_spares_queued_work(base):
    result = wg.tensor(np.ones(FLOATS))[::-1] + 1
    wg.empty_cache()
    assert np.all(result.numpy() == 2)


@pytest.mark.parametrize("make", [wg.ones, lambda size: wg.tensor(np.ones(size))])
def test_the_budget_refuses_at_the_call_with_sizes_and_the_engine_goes_on(base, make):
    wg.set_memory_budget(base + 3 * MIB)
    kept = make(2 * FLOATS)
    with pytest.raises(MemoryError, match=r"cannot allocate 2\.0 MiB: .* is in use and the memory budget is"):
        make(2 * FLOATS)
    assert np.all(kept.numpy() == 1)
    del kept
    assert np.all(make(3 * FLOATS).numpy() == 1)
    assert used("peak_reserved_bytes") <= base + 3 * MIB


@pytest.mark.parametrize(("budget", "error"), [(0, ValueError), (-1, ValueError), ("1G", TypeError), (1.5, TypeError)])
def test_a_bad_budget_is_refused(budget, error):
    with pytest.raises(error, match="set_memory_budget"):
        wg.set_memory_budget(budget)


@pytest.fixture
def full_device(base, monkeypatch):
    """The driver refuses any buffer of a MiB or more, until `undo`."""
    pool = stream.device.pool
    create = pool._create

    def refuse(size):
        if size >= MIB:
            raise MemoryError
        return create(size)

    monkeypatch.setattr(pool, "_create", refuse)
    return monkeypatch


def test_work_that_the_device_has_no_room_for_waits_and_the_rest_goes_on(full_device):
    small = wg.ones(2)
    large = wg.ones(FLOATS) * small[0]
    small += 1
    for _ in range(2):
        with pytest.raises(MemoryError, match=r"cannot allocate 1\.0 MiB: .* the device is full"):
            large.numpy()
        assert (small * 2).tolist() == [4, 4]
    with pytest.raises(MemoryError, match="the device is full"):
        wg.tensor(np.ones(FLOATS))
    full_device.undo()
    assert np.all(large.numpy() == 1)


def test_a_replay_leaves_the_inputs_of_waiting_work_alone(full_device):
    state = wg.ones(1)
    step = wg.capture(lambda: state.__iadd__(1))
    step()
    large = wg.ones(FLOATS) * state
    with pytest.raises(MemoryError):
        large.numpy()
    step()
    full_device.undo()
    assert (large.numpy().max(), state.item()) == (2, 3)


def test_a_buffer_that_the_real_driver_refuses_is_a_memory_error():
    with pytest.raises(MemoryError, match="refused a buffer"):
        stream.device._create_storage(stream.caps.buffer_bytes + MIB)
    assert (wg.ones(1) + 1).item() == 2


def test_uploads_with_no_work_between_them_do_not_pile_up_in_the_driver(monkeypatch):
    monkeypatch.setattr(transfers, "_MAX_STAGED_BYTES", MIB)
    for _ in range(20):
        wg.tensor(np.ones(FLOATS // 4, "f4"))
        assert stream.device.staged_bytes <= MIB


def test_shapes_that_never_return_do_not_fill_the_cache():
    pool = Pool(lambda size: None, lambda buffers: None, None)
    for megabytes in range(1, 400):
        pool.give_back(pool.take(size_class(megabytes * MIB)))
    assert pool.peak_reserved < 3 * 400 * MIB


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("wrap", ["wg.capture", ""], ids=["captured", "eager"])
def test_memory_is_flat_over_ten_thousand_steps(wrap):
    lines = run(f"""
        import gc
        gc.disable()
        # A small cache is full by the first measurement.
        wg.runtime.pipelines.MAX_BIND_GROUPS = 256
        weight = wg.zeros(8).requires_grad_()

        def step(x):
            weight.grad = None
            (weight * x).backward(x)
            with wg.no_grad():
                weight[...] -= weight.grad

        step = {wrap}(step)
        for count in (2000, 8000):
            for _ in range(count):
                step(wg.tensor(np.ones(8, "f4")))
            wg.synchronize()
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            print(wg.memory_stats()["reserved_bytes"], sys.getallocatedblocks(), resident)
        print(weight.numpy()[0])
    """)
    device, objects, resident = np.diff([list(map(int, line.split())) for line in lines[:2]], axis=0)[0]
    assert lines[2] == "-10000.0"
    # Where flushes fall decides how many of the step's 256-byte buffers are alive at once.
    assert device <= 1024
    assert objects < 4000
    assert resident < 16 * MIB
