import dataclasses
import gc
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.capture.support import counting_recordings
from tests.support import counting
from wgtensor import nn, optim
from wgtensor.stream import stream
from wgtensor.transforms.capture.captured import MAX_RECORDINGS, Captured


def batches(count, rows=4):
    random = np.random.default_rng(rows)
    return [(random.normal(size=(rows, 8)).astype("f4"), random.integers(0, 4, rows)) for _ in range(count)]


class Run:
    """A small model with dropout, its optimiser, and `step`, which `wrap` may have captured."""

    def __init__(self, wrap, optimizer=optim.AdamW, **options):
        wg.random.seed(0)
        self.model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 4))
        self.opt = optimizer(self.model.parameters(), lr=0.05, **options)
        self.wrap, self.step = wrap, wrap(self.train)

    def backward(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        return loss

    def train(self, x, y):
        self.opt.zero_grad()
        loss = self.backward(x, y)
        self.opt.step()
        return loss

    def steps(self, count=3, rows=4):
        return [self.step(*batch) for batch in batches(count, rows)]


def assert_as_eager(program, recordings=None):
    """`program(wrap)` returns tensors, or a Run and tensors, with the same bits whether or not `wrap` captures.

    A step that makes its optimiser's state is recorded twice.
    """
    results = []
    with counting_recordings() as count:
        for wrap in (lambda function: function, wg.capture):
            tensors = list(program(wrap))
            if isinstance(tensors[0], Run):
                parameters = list(tensors.pop(0).model.parameters())
                tensors += parameters + [each.grad for each in parameters]
            results.append([None if each is None else each.numpy().tobytes() for each in tensors])
    assert results[1] == results[0]
    assert recordings in (None, count.call_count)


@pytest.mark.parametrize(("optimizer", "options"), [(optim.AdamW, {}), (optim.SGD, {"momentum": 0.9})])
def test_training_with_new_data_and_dropout(optimizer, options):
    def program(wrap):
        run = Run(wrap, optimizer, **options)
        return run, *run.steps(5), wg.random.uniform(size=3)

    assert_as_eager(program, recordings=2)


@pytest.mark.parametrize("inside", [False, True])
def test_schedules(inside):
    def program(wrap):
        run, losses = Run(wrap), []
        schedule = optim.lr_scheduler.ExponentialLR(run.opt, 0.5)
        step = wrap(lambda x, y: (run.train(x, y), schedule.step())[0]) if inside else run.step
        for batch in batches(5):
            losses.append(step(*batch))
            if not inside:
                schedule.step()
        return run, *losses, wg.tensor(schedule.get_last_lr())

    assert_as_eager(program, recordings=2)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("captures_update", [True, False])
def test_gradients_accumulate_across_calls(set_to_none, captures_update):
    def program(wrap):
        run, kept = Run(wrap), []

        def update():
            run.opt.step()
            run.opt.zero_grad(set_to_none)

        backward, update = wrap(run.backward), wrap(update) if captures_update else update
        for number, batch in enumerate(batches(10), 1):
            kept += [backward(*batch), run.model[0].bias.grad]
            if number % 3 == 0:
                update()
        return run, *kept

    assert_as_eager(program)


def test_zero_grad_outside_and_eager_steps_between():
    def program(wrap):
        run = Run(wrap)
        step = wrap(lambda x, y: (run.backward(x, y), run.opt.step()))
        for batch in batches(3):
            run.opt.zero_grad()
            step(*batch)
            run.train(*batch)
        return [run]

    assert_as_eager(program, recordings=2)


def test_train_and_eval_modes_each_have_a_recording():
    def program(wrap):
        run, losses = Run(wrap), []
        for mode in (True, False, True, False):
            run.model.train(mode)
            losses += run.steps(2)
        return run, *losses

    assert_as_eager(program, recordings=3)


def test_freezing_unfreezing_and_hooks():
    def program(wrap):
        run = Run(wrap)
        for wanted in (False, True, False):
            run.model[0].weight.requires_grad = wanted
            run.steps(2)
        handle = run.model[3].bias.register_hook(lambda gradient: -gradient)
        run.steps(2)
        handle.remove()
        return run, *run.steps(2)

    assert_as_eager(program)


def test_loading_state_and_seeding_between_replays():
    def program(wrap):
        run = Run(wrap)
        run.steps()
        weights = {name: each.numpy() for name, each in run.model.state_dict().items()}
        state = run.opt.state_dict()
        state["state"] = {n: {key: each.numpy() for key, each in one.items()} for n, one in state["state"].items()}
        run.steps()
        run.model.load_state_dict(weights)
        run.opt.load_state_dict(state)
        wg.random.seed(5)
        wg.empty_cache()
        return run, *run.steps()

    assert_as_eager(program)


def test_autocast_with_weights_changed_between_replays():
    if not stream.caps.f16:
        pytest.skip("needs shader-f16")

    def program(wrap):
        run, results = Run(wrap), []
        infer = wrap(wg.no_grad()(wg.autocast()(lambda x: run.model(x))))
        recompute = wrap(wg.autocast()(lambda x: wg.checkpoint(run.model, x).sum().backward()))
        for x, y in batches(4):
            with wg.autocast():
                results += [run.step(x, y), infer(x)]
            with wg.no_grad():
                run.model[0].weight[...] *= 0.5
            recompute(x)
            results.append(infer(x))
        return run, *results

    assert_as_eager(program)


def test_state_that_is_made_lazily():
    def program(wrap):
        state = {}

        def step(x):
            if "total" not in state:
                state["total"] = wg.zeros(2)
            state["total"] += x
            return state["total"] * 2

        step = wrap(step)
        return *[step(wg.full(2, float(n))) for n in range(1, 5)], state["total"]

    assert_as_eager(program, recordings=2)


@pytest.mark.parametrize("returns_it", [False, True])
def test_a_tensor_that_the_function_stores_stays_current(returns_it):
    def program(wrap):
        holder, results = types.SimpleNamespace(), []

        def step(x):
            holder.last = doubled = x * 2
            return doubled if returns_it else x + 1

        step = wrap(step)
        for number, size in enumerate([1, 1, 1, 1, 2, 2, 1, 2, 1]):
            results += [step(wg.full(size, number)), holder.last.copy()]
        return results

    assert_as_eager(program)


def test_a_layers_option_that_changes():
    def program(wrap):
        run = Run(wrap)
        run.steps(2)
        run.model[2].p = 0.75
        return run, *run.steps(2)

    assert_as_eager(program, recordings=3)


def test_a_new_shape_records_again_in_a_bounded_cache():
    total = wg.capture(lambda x: x + 1)
    with counting_recordings() as count:
        for size in [1, 2, 1, 2]:
            assert total(wg.ones(size)).tolist() == [2] * size
        assert count.call_count == 2
        with pytest.warns(RuntimeWarning, match="recorded again at every call"):
            for size in range(3, 100):
                assert total(wg.ones(size)).tolist() == [2] * size
    assert len(total._entries) == MAX_RECORDINGS and count.call_count < 30


def test_settings_are_told_apart():
    scale = wg.capture(lambda x, by=1: x * by)
    results = [scale(wg.tensor([1]), by=by) for by in (2, 2.0, True, 0.0, -0.0)]
    assert [repr(each.item()) for each in results] == ["2", "2.0", "1", "0.0", "-0.0"]


def test_nested_arguments_and_results():
    pair, box = namedtuple("Pair", "a b"), dataclasses.make_dataclass("Box", ["content"])
    step = wg.capture(lambda given: {"out": box(pair(given["x"].content + 1, "text"))})
    results = [step({"x": box(np.array([n]))})["out"].content for n in range(3)]
    assert [(each.a.item(), each.b) for each in results] == [(1, "text"), (2, "text"), (3, "text")]


def test_results_are_independent_and_feed_back():
    def program(wrap):
        step, results = wrap(lambda x: (x * 2, wg.tensor([5.0]))), [wg.ones(1)]
        for _ in range(4):
            doubled, constant = step(results[0])
            constant += 1
            results[:0] = doubled, constant
        return results

    assert_as_eager(program, recordings=1)


def test_arguments_that_are_shared_or_written():
    def program(wrap):
        def step(a, b):
            a += 1
            return a * b

        step, x, y = wrap(step), wg.ones(4), wg.ones(4)
        return step(x, y), step(x, x), step(y, x), step(x[:2], x[1:3]), step(x[2:], x[1:3]), x, y

    assert_as_eager(program)


def test_overwriting_one_tensor_leaves_the_next_its_buffer():
    written, read = wg.zeros(4), wg.ones(4)
    wg.capture(lambda x: (written.__setitem__(..., x), read + x))(wg.full(4, 5.0))
    others = [wg.tensor([9.0] * 4) for _ in range(8)]
    assert [each.tolist() for each in (written, read, others[0])] == [[5] * 4, [1] * 4, [9] * 4]


def test_an_argument_that_is_also_state():
    def program(wrap):
        total, other = wg.ones(1), wg.full(1, 5.0)
        step = wrap(lambda x: total.__iadd__(1) * x)
        return [step(each) for each in (total, total, total, other, other, other, total, other)]

    assert_as_eager(program, recordings=2)


def test_moving_slices_share_a_recording():
    def program(wrap):
        data, step = wg.arange(40.0), wrap(lambda x, y: x * y)
        return [step(data[n : n + 4], data[n + 1 : n + 5]) for n in range(30)]

    assert_as_eager(program, recordings=2)


@pytest.mark.parametrize("read", [wg.Tensor.item, wg.Tensor.numpy, bool, lambda loss: wg.synchronize()])
def test_a_readback_raises_and_loses_nothing(read):
    def program(wrap):
        run = Run(wrap)
        schedule = optim.lr_scheduler.ExponentialLR(run.opt, 0.5)
        run.steps(1)
        failing = wrap(lambda x, y: read((run.train(x, y), schedule.step())[0]))
        if isinstance(failing, Captured):
            with pytest.raises(wg.CaptureError, match="readback"):
                failing(*batches(1)[0])
        return run, *run.steps()

    assert_as_eager(program)


def test_an_error_of_the_functions_own_leaves_what_the_plain_function_would():
    def program(wrap):
        run = Run(wrap)
        for x, y in batches(2):
            with pytest.raises(ValueError):
                run.step(x, y[:3])
            yield from run.steps(3)

    assert_as_eager(program)


def test_an_optimiser_whose_state_is_cleared_starts_again():
    def program(wrap):
        run = Run(wrap)
        for count in (1, 3, 3):
            yield from run.steps(count)
            run.opt.state.clear()

    assert_as_eager(program)


def test_function_transforms_replay():
    def program(wrap):
        run = Run(wrap)
        run.model.eval()

        def loss(weights, x):
            return wg.func.functional_call(run.model, weights, (x,)).sum()

        def step(x):
            weights = {name: each.detach() for name, each in run.model.named_parameters()}
            return wg.func.vmap(wg.func.grad(loss), in_dims=(None, 0))(weights, x)["0.weight"]

        step = wrap(step)
        return [step(x) for x, _ in batches(4)]

    assert_as_eager(program, recordings=1)


@pytest.mark.parametrize("whole_layer", [False, True])
def test_a_replaced_parameter_is_followed(whole_layer):
    def program(wrap):
        run = Run(wrap)
        run.steps(3)
        if whole_layer:
            run.model[0] = nn.Linear(8, 8)
        else:
            run.model[0].weight = nn.Parameter(wg.ones((8, 8)))
        return run, *run.steps(4)

    assert_as_eager(program)


def test_a_call_that_is_refused_memory_leaves_the_schedule_and_the_gradients():
    def program(wrap):
        run, batch, kept = Run(wrap), [wg.tensor(each) for each in batches(1, rows=4096)[0]], []
        schedule = optim.lr_scheduler.ExponentialLR(run.opt, 0.5)
        step = wrap(lambda x, y: (run.train(x, y), schedule.step())[0])
        for _ in range(7):
            if isinstance(step, Captured):
                wg.set_memory_budget(wg.memory_stats()["allocated_bytes"] + 200_000)
                with pytest.raises(MemoryError):
                    step(*batch)
                wg.set_memory_budget(None)
            kept += [run.model[0].bias.grad, step(*batch)]
        return run, *kept, wg.tensor(schedule.get_last_lr())

    try:
        assert_as_eager(program)
    finally:
        wg.set_memory_budget(None)


def test_an_index_fault_under_replay():
    table = wg.ones((3, 2))
    step = wg.capture(lambda ids: F.embedding(ids, table))
    assert step(np.array([2])).tolist() == [[1, 1]]
    with pytest.raises(IndexError, match="7"):
        step(np.array([7])).numpy()
    assert step(np.array([0])).tolist() == [[1, 1]]


def test_a_gradient_never_vanishes_at_the_edge():
    weight = wg.tensor([1.0], requires_grad=True)
    forward = wg.capture(lambda x: x * weight)
    assert forward(forward(wg.ones(1))).item() == 1
    with pytest.raises(wg.CaptureError, match="gradients cannot flow"):
        (forward(wg.ones(1)) + weight).backward()
    with pytest.raises(wg.CaptureError, match="gradients cannot flow"):
        wg.capture(lambda x: (x * weight).backward())(weight * 2)


def test_a_leaf_argument_gets_its_gradient():
    step = wg.capture(lambda x: (x * x).backward())
    first, second = (wg.tensor([value], requires_grad=True) for value in (1.0, 5.0))
    for leaf in (first, second, first, first):
        step(leaf)
    assert (first.grad.item(), second.grad.item()) == (6, 10)


def test_a_replay_that_does_not_fit_raises_and_can_be_repeated():
    x, step = wg.ones(100_000), wg.capture(lambda x: x + 1)
    step(x)
    wg.set_memory_budget(wg.memory_stats()["allocated_bytes"] + 1000)
    try:
        with pytest.raises(MemoryError, match=r"capture: the step needs 400\.0 KiB"):
            step(x)
    finally:
        wg.set_memory_budget(None)
    assert step(x).numpy().min() == 2


def test_a_call_with_side_effects_that_does_not_fit_changes_no_tensor():
    x, log = wg.ones(100_000), []
    step = wg.capture(lambda: log.append(x.__imul__(x[::-1] + 1) + 1))
    wg.set_memory_budget(wg.memory_stats()["allocated_bytes"] + 1000)
    try:
        with pytest.raises(MemoryError):
            step()
    finally:
        wg.set_memory_budget(None)
    assert (x.numpy() == 1).all()


def test_replays_run_no_more_kernels_and_free_everything():
    run = Run(wg.capture)
    run.steps(2)
    with counting() as eager:
        losses = [run.train(*batches(1)[0])]
    with counting() as replayed:
        losses += run.steps(1)
    assert 0 < replayed.kernels <= eager.kernels
    storage = weakref.ref(run.model[0].weight._storage)
    del run
    gc.collect()
    assert storage() is None


class Stack(nn.Sequential):
    """A user's class, whose forward method is the library's."""


@pytest.mark.parametrize("container", [nn.Sequential, Stack])
def test_layers_that_change_between_calls(container):
    def program(wrap):
        wg.random.seed(0)
        inner = container(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.LeakyReLU())
        model = container(inner).requires_grad_(False)
        run = wrap(lambda: model(wg.tensor([[1.0, -2.0], [-1.0, 2.0]])))
        yield run()
        for change in (
            lambda: inner.__setitem__(1, nn.Tanh()),
            lambda: inner.append(nn.Sigmoid()),
            lambda: inner.pop(1),
            lambda: setattr(inner[1], "negative_slope", 0.5),
            lambda: setattr(inner[0], "bias", nn.Parameter([1.0, 2.0], requires_grad=False)),
        ):
            change()
            yield from (run(), run())

    assert_as_eager(program)
