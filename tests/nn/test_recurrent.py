"""Recurrent layers and packed sequences, against PyTorch."""

import copy
import pickle
from contextlib import nullcontext

import numpy as np
import pytest

import wgtensor as wg
from tests.nn.peer import assert_close, assert_same_function, normal, torch, twins
from tests.support import counting, gpu_kernels
from wgtensor import nn, optim
from wgtensor.graph.trees import tensors_in
from wgtensor.nn.utils import rnn
from wgtensor.stream import stream

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")
slow = pytest.mark.slow
peer_rnn = torch.nn.utils.rnn
KINDS = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {}),
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
    "projected": ("LSTM", {"proj_size": 3}),
}
QUICK_AND_SLOW = ["lstm", *(pytest.param(kind, marks=slow) for kind in list(KINDS)[1:])]


def layers(kind, inputs=3, units=5, **options):
    name, own = KINDS[kind]
    return twins(name, inputs, units, **own, **options)


def first_state(layer, *batch):
    count = layer.num_layers * (1 + layer.bidirectional)
    hidden = normal(count, *batch, layer.proj_size or layer.hidden_size, seed=1)
    return [hidden, normal(count, *batch, layer.hidden_size, seed=2)] if isinstance(layer, nn.LSTM) else [hidden]


class Flat:
    """A layer of either engine, with flat arguments and results. `prepare` and `finish` treat its input and output."""

    def __init__(self, layer, prepare=lambda x: x, finish=lambda out: out, **options):
        self.layer, self.prepare, self.finish, self.options = layer, prepare, finish, options
        self.parameters = layer.parameters

    def __call__(self, x, *state):
        out, final = self.layer(self.prepare(x), state if len(state) > 1 else next(iter(state), None), **self.options)
        return self.finish(out), *(final if isinstance(final, tuple) else [final])


def packing(layer, library, lengths, steps):
    return Flat(
        layer,
        lambda x: library.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False),
        lambda out: library.pad_packed_sequence(out, layer.batch_first, total_length=steps)[0],
    )


def padded_with_nan(lengths, steps, width):
    return np.where((np.arange(steps)[:, None] < lengths)[..., None], normal(steps, len(lengths), width), np.nan)


@pytest.mark.parametrize("kind", QUICK_AND_SLOW)
def test_stacked_layers_ignore_their_padding(kind):
    ours, theirs = layers(kind, num_layers=2, bidirectional=True, batch_first=True)
    lengths = [2, 4, 1]
    x = padded_with_nan(lengths, 5, 3).swapaxes(0, 1)
    mine = Flat(ours, lengths=wg.tensor(lengths))
    assert_same_function(mine, packing(theirs, peer_rnn, lengths, 5), x, *first_state(ours, 3))


@pytest.mark.parametrize("kind", ["gru", *(pytest.param(kind, marks=slow) for kind in KINDS if kind != "gru")])
def test_one_sequence_with_no_bias(kind):
    ours, theirs = layers(kind, bias=False, batch_first=True)
    assert_same_function(Flat(ours), Flat(theirs), normal(4, 3), *first_state(ours))


@pytest.mark.parametrize(
    ("kind", "units", "rows"),
    [
        ("lstm", 12, 19),
        *(pytest.param(*case, marks=slow) for case in [("gru", 7, 3), ("relu", 20, 17), ("gru", 100, 9)]),
    ],
)
def test_the_gpu_kernels_hold_the_product(kind, units, rows):
    ours, theirs = layers(kind, 3, units, bidirectional=True)
    lengths = [1 + row % 3 for row in range(rows)]
    with gpu_kernels():
        mine, peer = Flat(ours, lengths=lengths), packing(theirs, peer_rnn, lengths, 3)
        assert_same_function(mine, peer, padded_with_nan(lengths, 3, 3), *first_state(ours, rows))


@pytest.mark.parametrize("kernels", [nullcontext, gpu_kernels])
def test_a_time_step_costs_few_dispatches_and_no_copy_of_the_history(kernels):
    layer, steps = nn.LSTM(3, 12, bidirectional=True), 40

    @wg.capture
    def step(x, lengths):
        layer.zero_grad()
        layer(x, lengths=lengths)[0].sum().backward()

    with kernels():
        for _ in range(3):
            x, lengths = wg.ones((steps, 3, 3)), wg.full(3, 2)
            with counting(), wg.profile() as profile:
                step(x, lengths)
        each_step = 4 if stream.caps.is_cpu else 2
    assert step.is_replaying, step.why_not_replaying
    assert sum(each.calls // steps for each in profile.kernels) == each_step
    assert sum(each.calls for each in profile.kernels) < each_step * steps + 50


@slow
def test_packed_sequences_pass_through_a_layer():
    ours, theirs = layers("lstm", num_layers=2, bidirectional=True)
    lengths = [2, 4, 1]
    mine, peer = packing(ours, rnn, lengths, 5), packing(theirs, peer_rnn, lengths, 5)
    assert_same_function(mine, peer, padded_with_nan(lengths, 5, 3), *first_state(ours, 3))


@pytest.mark.parametrize("enforce_sorted", [False, True])
def test_packing_and_padding(enforce_sorted):
    arrays = [
        normal(length, 2, seed=seed) for seed, length in enumerate([4, 2, 2, 1] if enforce_sorted else [2, 4, 1, 2])
    ]
    tensors, peers = [wg.tensor(each) for each in arrays], [torch.tensor(each) for each in arrays]
    ours, theirs = rnn.pack_sequence(tensors, enforce_sorted), peer_rnn.pack_sequence(peers, enforce_sorted)
    assert [None if each is None else each.tolist() for each in ours] == [
        None if each is None else each.tolist() for each in theirs
    ]
    for a, b in zip(
        rnn.pad_packed_sequence(ours, True, -1, 5), peer_rnn.pad_packed_sequence(theirs, True, -1, 5), strict=True
    ):
        assert a.tolist() == b.tolist()
    assert ours.to(wg.float16).data.dtype == wg.float16
    assert [each.tolist() for each in rnn.unpack_sequence(ours)] == [each.tolist() for each in arrays]
    for given in (arrays, tensors):
        assert (
            rnn.pad_sequence(given, True, 7, "left").tolist() == peer_rnn.pad_sequence(peers, True, 7, "left").tolist()
        )


@pytest.mark.parametrize("name", ["LSTMCell", pytest.param("GRUCell", marks=slow), pytest.param("RNNCell", marks=slow)])
def test_cells(name):
    ours, theirs = twins(name, 3, 5)
    assert_same_function(ours, theirs, normal(3))
    state = [normal(2, 5, seed=seed) for seed in range(1 + (name == "LSTMCell"))]

    def call(cell, convert):
        given = tuple(map(convert, state))
        result = cell(convert(normal(2, 3)), given if len(given) > 1 else given[0])
        return result if len(given) > 1 else [result]

    for a, b in zip(call(ours, wg.tensor), call(theirs, torch.tensor), strict=True):
        assert_close(a, b)


@slow
@pytest.mark.parametrize("kind", ["projected", "gru"])
def test_second_derivatives(kind):
    ours, theirs = layers(kind, bidirectional=True)
    lengths, arrays = [2, 3], [padded_with_nan([2, 3], 3, 3), *first_state(ours, 2)]

    def penalised(layer, library):
        inputs = [library.tensor(each, requires_grad=True) for each in arrays] + list(layer.parameters())
        loss = sum((each * each).sum() for each in layer(*inputs[: len(arrays)]))
        slopes = library.autograd.grad(loss, inputs, create_graph=True)
        return [*slopes, *library.autograd.grad(sum((each * each).sum() for each in slopes), inputs)]

    expected = penalised(packing(theirs, peer_rnn, lengths, 3), torch)
    for a, b in zip(penalised(Flat(ours, lengths=lengths), wg), expected, strict=True):
        assert_close(a, b)


@slow
@pytest.mark.filterwarnings("error:vmap")
def test_vmap_over_inputs_and_over_weights():
    layer, _ = layers("lstm", bidirectional=True)
    weights, x, lengths = (
        dict(layer.named_parameters()),
        wg.tensor(normal(3, 4, 2, 3)),
        wg.tensor([[4, 1], [2, 3], [0, 2]]),
    )

    def run(weights, x, lengths):
        return tensors_in(wg.func.functional_call(layer, weights, x, {"lengths": lengths}))

    def slopes(weights, x, lengths):
        return list(wg.func.grad(lambda each: sum((y * y).sum() for y in run(each, x, lengths)))(weights).values())

    for function in (run, slopes):
        batched = wg.func.vmap(function, (None, 0, 0))(weights, x, lengths)
        for example in range(3):
            for a, b in zip(batched, function(weights, x[example], lengths[example]), strict=True):
                np.testing.assert_allclose(a[example].numpy(), b.numpy(), atol=1e-5)

    def final(x):
        return run(weights, x, lengths[0])[1]

    np.testing.assert_allclose(wg.func.jacrev(final)(x[0]).numpy(), wg.func.jacfwd(final)(x[0]).numpy(), atol=1e-5)


@slow
def test_a_captured_step_serves_any_lengths():
    def training(layer):
        optimizer = optim.SGD(layer.parameters(), 0.1)

        def step(x, lengths):
            optimizer.zero_grad()
            out, (hidden, _) = layer(x, lengths=lengths)
            (loss := out.sum() + hidden.sum()).backward()
            optimizer.step()
            return loss

        return step

    layer = nn.LSTM(3, 5, 2, dropout=0.3, bidirectional=True)
    plain, captured = training(pickle.loads(pickle.dumps(layer))), wg.capture(training(layer))
    for seed, lengths in enumerate(np.random.default_rng(0).integers(0, 6, (6, 3))):
        losses = []
        for step in (plain, captured):
            wg.random.seed(seed)
            losses.append(step(padded_with_nan(lengths, 5, 3), lengths).item())
        assert losses[0] == losses[1]
    assert captured.is_replaying, captured.why_not_replaying


def test_capture_follows_a_weight_that_is_a_plain_attribute():
    layer, x = nn.GRU(3, 5, bias=False), wg.tensor(normal(4, 3))
    del layer.weight_hh_l0
    captured = wg.capture(lambda x: layer(x)[0])
    for seed in (0, 0, 0, 1):
        if seed or not hasattr(layer, "weight_hh_l0"):
            layer.weight_hh_l0 = wg.tensor(normal(15, 5, seed=seed))
        with wg.no_grad():
            assert captured(x).tolist() == layer(x)[0].tolist()


@slow
@pytest.mark.parametrize("kind", ["projected", "gru"])
def test_no_steps_keep_the_first_state_and_no_rows_give_nothing(kind):
    layer, _ = layers(kind, bidirectional=True)
    state = first_state(layer, 2)
    out, *final = Flat(layer, lengths=[0, 0])(np.full((3, 2, 3), np.nan), *state)
    assert not out.numpy().any() and [each.tolist() for each in final] == [each.tolist() for each in state]
    out, _ = layer(wg.zeros((3, 0, 3)))
    out.sum().backward()
    assert out.shape[:2] == (3, 0) and not layer.weight_hh_l0.grad.numpy().any()


@slow
def test_dropout_applies_between_layers_in_training():
    ours, theirs = layers("gru", num_layers=2, dropout=1.0)
    for mode in (True, False):
        assert_close(ours.train(mode)(normal(4, 2, 3))[0], theirs.train(mode)(torch.tensor(normal(4, 2, 3)))[0])


@slow
def test_half_precision():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    (ours, theirs), x = layers("lstm", num_layers=2), normal(4, 2, 3)
    expected = Flat(theirs)(torch.tensor(x))
    expected[0].sum().backward()
    with wg.autocast():
        mixed = Flat(ours)(x)
        assert nn.GRUCell(3, 5)(x[0]).dtype == wg.float16
    halved = copy.deepcopy(ours).half()
    for layer, results in ((ours, mixed), (halved, Flat(halved)(x.astype("f2")))):
        results[0].sum().backward()
        assert {each.dtype for each in results} == {wg.float16}
        for a, b in zip([*results, layer.weight_hh_l0.grad], [*expected, theirs.weight_hh_l0.grad], strict=True):
            assert_close(a, b, 5e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.RNN(3, 5, nonlinearity="gelu"), "RNN: nonlinearity"),
        (lambda: nn.GRU(3, 5, proj_size=2), "only an LSTM"),
        (lambda: nn.LSTM(3, 5, proj_size=5), "proj_size"),
        (lambda: nn.LSTM(3, 0), "hidden_size"),
        (lambda: nn.LSTM(3, 5, 0), "num_layers"),
        (lambda: nn.LSTM(3, 5)(wg.ones((4, 2, 2))), "LSTM: the input"),
        (lambda: nn.LSTM(3, 5)(wg.ones((0, 2, 3))), "at least one step"),
        (lambda: nn.LSTM(3, 5)(wg.ones((4, 2, 3)), wg.ones((1, 2, 5))), "a pair"),
        (lambda: nn.GRU(3, 5)(wg.ones((4, 3)), wg.ones((1, 1, 5))), r"hx must have shape \(1, 5\)"),
        (lambda: nn.GRU(3, 5)(wg.ones((4, 2, 3)), lengths=[1.0, 2.0]), "integers"),
        (lambda: nn.GRU(3, 5)(wg.ones((4, 2, 3)), lengths=[1, 5]), "lengths must be from 0"),
        (lambda: (nn.GRU(3, 5)(wg.ones((4, 2, 3)), lengths=wg.tensor([1, 5])), wg.synchronize()), "must be from 0"),
        (lambda: rnn.pack_padded_sequence(wg.ones((4, 2)), [1, 2]), "sorted"),
        (lambda: rnn.pack_padded_sequence(wg.ones((4, 2)), [1, 0]), "from 1 to 4"),
        (lambda: rnn.pad_packed_sequence(rnn.PackedSequence(wg.ones(3), np.array([1, 2]))), "batch_sizes"),
        (lambda: rnn.pad_sequence([]), "pad_sequence"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
