"""Plans that are remembered from flush to flush, and the buffers that loops settle on."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting
from wgtensor import nn, optim
from wgtensor.runtime.pool import Pool
from wgtensor.stream import stream


def training_run(steps):
    wg.random.seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 3))
    optimizer = optim.AdamW(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(wg.random.normal(size=(5, 6))), wg.random.randint(3, size=5))
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_a_loop_soon_needs_no_planning_and_no_new_bind_group(monkeypatch):
    planner, run = stream.planner, training_run(10)
    losses = [next(run) for _ in range(7)]
    before = planner.dispatches, planner.remembered, len(stream.device.pipelines.bind_groups)
    losses += run
    assert planner.dispatches - before[0] == planner.remembered - before[1] > 0
    assert len(stream.device.pipelines.bind_groups) == before[2]
    monkeypatch.setattr(planner, "plan_flush", planner.plan)
    assert list(training_run(10)) == losses


def test_a_plan_is_not_reused_where_a_tensor_is_kept_or_shared_or_a_number_differs():
    def flush(keeps=False, shares=False, factor=2.0):
        x = wg.tensor([1.0, 2.0])
        y = x if shares else wg.tensor([10.0, 20.0])
        stream.flush()
        middle = x * factor
        x += middle + y
        kept = middle if keeps else None
        del middle
        return x.tolist(), None if kept is None else kept.tolist()

    for _ in range(4):
        assert flush() == ([13, 26], None)
        assert flush(keeps=True) == ([13, 26], [2, 4])
        assert flush(shares=True) == ([4, 8], None)
        assert flush(factor=3.0) == ([14, 28], None)


def test_a_remembered_plan_leaks_nothing_and_reports_the_same_peak():
    figures = []
    for _ in range(5):
        wg.reset_peak_memory_stats()
        x = wg.ones((64, 64))
        for _ in range(4):
            x = (x @ x).softmax()
        x.sum().item()
        del x
        stats = wg.memory_stats()
        figures.append((stats["allocated_bytes"], stats["peak_allocated_bytes"]))
    assert len(set(figures)) == 1


@pytest.mark.parametrize("order", ["falling", "rising", "shuffled"])
def test_lengths_that_vary_settle_on_few_more_buffers_than_the_longest_needs(order):
    pool = Pool(lambda size: None, lambda buffers: None, None, 1 << 30)
    lengths = {"falling": range(500, 19, -16), "rising": range(20, 501, 16)}.get(order)
    for length in lengths or np.random.default_rng(0).permutation(range(20, 501, 16)).tolist():
        taken = [pool.take(length * width << 12) for width in (3, 9, 12, 3) * 30]
        for buffer in taken:
            pool.give_back(buffer)
    assert pool.allocated == 0 and pool.peak_reserved <= 1.3 * pool.peak_allocated


def read_rows(a):
    return sum(row.sum() for row in a)


def write_rows(a, index=int):
    out = wg.zeros_like(a)
    for row in range(1, len(a)):
        out[index(row)] = out[row - 1] + a[row]
    return out.sum()


@pytest.mark.parametrize("loop", [read_rows, write_rows, lambda a: write_rows(a, lambda row: [row])])
def test_loops_over_rows_move_bytes_in_proportion_to_their_number(loop, monkeypatch):
    moved = []
    for count in (20, 80):
        a, commands = wg.ones((count, 64), requires_grad=True), stream.device.commands
        drain, total = commands.drain, [0.0]

        def counted(drain=drain, total=total, commands=commands):
            # A write to part of a tensor is charged by that part, and a copy of the whole by the whole.
            total[0] += sum(each.traffic for each in commands.ready)
            drain()

        with monkeypatch.context() as patch, counting():
            patch.setattr(commands, "drain", counted)
            loop(a).backward()
        moved.append(total[0])
    assert moved[1] < 5 * moved[0]
