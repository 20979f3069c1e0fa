import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.scripts import run
from wgtensor.kernels.core import download_later
from wgtensor.runtime import transfers
from wgtensor.runtime.transfers import CHUNK_BYTES


@pytest.mark.parametrize("dtype", ["?", "i4", "u4", "f2", "f4"])
def test_odd_sizes(dtype):
    for size in (0, 1, 3, 255, 1025, (1 << 19) + 1):
        array = (np.arange(size) % 1001).astype(dtype)
        np.testing.assert_array_equal(wg.tensor(array).numpy(), array, strict=True)


def test_more_chunks_than_are_in_flight_at_once():
    array = np.arange(CHUNK_BYTES + 3, dtype="i4")
    assert np.array_equal(wg.tensor(array).numpy(), array)
    wg.empty_cache()


def test_an_upload_copies_at_the_call_and_never_overtakes_queued_work():
    array, results = np.zeros(3, "f4"), []
    for value in range(200):
        array[:] = value
        results.append(wg.tensor(array)[::-1] + 1)
    assert [each.numpy()[0] for each in results] == list(range(1, 201))


def test_a_readback_is_a_copy():
    x = wg.ones(2)
    x.numpy()[:] = 5
    assert x.tolist() == [1, 1]


def test_a_later_readback_sees_the_tensor_as_it_was():
    x = wg.ones(2)
    result = download_later(x)
    x += 1
    assert (x.tolist(), result().tolist(), result().tolist()) == ([2, 2], [1, 1], [1, 1])


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_threads_share_a_copy(monkeypatch, threads):
    monkeypatch.setattr(transfers, "_COPY_THREADS", threads)
    array = np.arange(CHUNK_BYTES // 4 + 1_300_001, dtype="i4")
    assert np.array_equal(wg.tensor(array).numpy(), array)


def test_a_large_readback_works_at_exit():
    code = """
        import atexit
        from wgtensor.runtime import transfers
        transfers._COPY_THREADS = 4
        x = wg.tensor(np.ones(1 << 21, "i4"))
        atexit.register(lambda: print(x.numpy().sum()))
    """
    assert run(code) == [str(1 << 21)]
