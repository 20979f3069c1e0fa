import json

import numpy as np
import pytest

import wgtensor as wg
from wgtensor.stream import stream


@pytest.fixture
def x():
    if "timestamp-query" not in stream.device.native.features:
        pytest.skip("this device has no timestamp queries")
    stream.planner.poison = False
    return wg.tensor(np.ones((32, 32)))


def test_table_and_trace(x, tmp_path):
    step = wg.capture(lambda: wg.exp(x) + 1)
    step()
    with wg.profile() as report:
        kept = [x @ x, step(), step()]
    by_name = {each.name.split("_")[0]: each for each in report.kernels}
    assert (by_name["matmul"].calls, by_name["matmul"].flops) == (1, 2 * 32**3)
    assert (by_name["exp+add"].calls, by_name["exp+add"].bytes) == (2, 4 * 4 * x.size)
    assert report.seconds > 0
    assert all(word in str(report) for word in ("GFLOP/s", "GB/s", "exp+add"))

    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["ph"] for event in events] == ["X"] * len(kept)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_more_dispatches_than_one_query_set_holds(x):
    with wg.profile() as report:
        kept = [x + 1 for _ in range(2100)]
    assert sum(each.calls for each in report.kernels) == len(kept)


def test_an_error_in_the_block_ends_the_timing(x):
    with pytest.raises(ZeroDivisionError), wg.profile():
        raise ZeroDivisionError
    assert stream.device.commands.timer is None
    with wg.profile() as report:
        pass
    assert report.kernels == []
