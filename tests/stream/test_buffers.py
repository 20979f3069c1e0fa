import gc

import numpy as np
import pytest

import wgtensor as wg

SHAPE, NBYTES = (128, 128), 4 * 128 * 128


def extra_buffers(program):
    """The most tensors' worth of memory that `program` needs at once, and its result."""
    gc.collect()
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    result = program()
    return (wg.memory_stats()["peak_allocated_bytes"] - before) // NBYTES, result


def test_an_update_reuses_its_buffer():
    weight, gradient = wg.ones(SHAPE), wg.ones(SHAPE)
    assert extra_buffers(lambda: weight.__isub__(0.25 * gradient))[0] == 0
    assert np.all(weight.numpy() == 0.75)


def test_an_update_spares_the_buffer_that_queued_work_still_reads():
    values = np.arange(16.0).reshape(4, 4)
    x = wg.tensor(values)
    before = x.T * 1
    x += 1
    x += x.T
    np.testing.assert_array_equal((before + x).numpy(), values.T + values + values.T + 2)


@pytest.mark.parametrize("wrap", [lambda program: program, wg.capture])
def test_buffers_return_after_their_last_reader(wrap):
    start = wg.ones(SHAPE)

    def program():
        x = start
        for _ in range(30):
            x = x.T + 1
        return x

    count, result = extra_buffers(wrap(program))
    assert count == 2
    assert np.all(result.numpy() == 31)


def test_a_recording_lends_a_large_dead_buffer_to_a_smaller_result():
    start = wg.ones((1024, 512))
    step = wg.capture(lambda: ((start.T + 1).T[:600] + 1).T + 1)
    count, result = extra_buffers(step)
    assert count * NBYTES < 4 * 512 * (1024 + 600 + 100)
    assert np.all(result.numpy() == 4)
    assert np.all(wg.capture(lambda x: x.__iadd__(1))(result).numpy() == 5)


def test_fused_intermediates_take_no_memory():
    x = wg.ones(SHAPE)
    assert extra_buffers(lambda: ((x + 1) * (x - 1) + x).sum())[0] == 0
