"""Checks that every rank of one job runs in turn, since starting a job for each would be slow."""

import math
import subprocess
import sys

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import distributed, optim
from wgtensor.runtime import transfers
from wgtensor.stream import stream

RANK, SIZE = distributed.rank(), distributed.size()
MEAN_RANK = (SIZE - 1) / 2


def with_gradient(gradient):
    parameter = wg.zeros(gradient.shape, dtype=gradient.dtype).requires_grad_()
    parameter.grad = gradient
    return parameter


def check_numbers_flags_and_objects():
    assert distributed.average(RANK) == distributed.average(wg.tensor(float(RANK))) == MEAN_RANK
    assert math.isnan(distributed.average(math.nan if RANK == 1 else 0))
    assert distributed.any_rank(RANK == SIZE - 1) is True and distributed.any_rank(None) is False
    assert distributed.broadcast({"rank": RANK, "text": "☕" * 100_000}) == {"rank": 0, "text": "☕" * 100_000}


def check_gradients_across_many_buckets():
    shapes = [(), (3,), (0, 2), (70, 101), (1,), (1021,), (5, 5)]
    data = [[np.random.default_rng(rank).normal(size=shape).astype("f4") for rank in range(SIZE)] for shape in shapes]
    parameters = [with_gradient(wg.tensor(each[RANK])) for each in data]
    gradients, buffer = [each.grad for each in parameters], parameters[3].grad._storage.value.buffer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfers, "CHUNK_BYTES", 4096)
        distributed.average_gradients(iter(parameters + parameters[:2]))
    wg.empty_cache()
    for parameter, gradient, each in zip(parameters, gradients, data, strict=True):
        assert parameter.grad is gradient
        np.testing.assert_allclose(gradient.numpy(), np.mean(each, 0), rtol=0, atol=1e-6)
    assert gradients[3]._storage.value.buffer is buffer
    bits = [each.numpy().tobytes() for each in gradients]
    assert bits == distributed.broadcast(bits)


def check_views_halves_and_shared_gradients():
    base = np.arange(6, dtype="f4").reshape(2, 3)
    shared, wide = wg.tensor(base + RANK), wg.tensor(np.stack([base + RANK, base]))
    gradients = [
        wg.tensor((base + RANK).T.copy()).T if RANK else wg.tensor(base),
        wg.tensor(base + RANK, wg.float16),
        wide[0],
        shared,
        shared if RANK else shared * 1,
    ]
    parameters = [with_gradient(each) for each in gradients]
    stretched = with_gradient(wg.broadcast_to(wg.tensor(0.0), (2, 3)) if RANK else wg.tensor(base * SIZE))
    distributed.average_gradients([*parameters, stretched])
    for parameter in parameters:
        np.testing.assert_allclose(parameter.grad.numpy(), base + MEAN_RANK, atol=1e-6)
    np.testing.assert_array_equal(wide[1].numpy(), base)
    np.testing.assert_allclose(stretched.grad.numpy(), base, atol=1e-6)


def check_gradients_that_only_some_ranks_have():
    some, none = (wg.zeros(2).requires_grad_() for _ in range(2))
    if RANK == 1:
        (some * SIZE).sum().backward()
    distributed.average_gradients([none, some])
    assert none.grad is None and some.grad.tolist() == pytest.approx([1, 1])
    distributed.average_gradients(none)
    assert none.grad is None


def check_every_rank_skips_an_overflow():
    parameter = with_gradient(wg.tensor([math.inf, math.nan, 3e38] if RANK == 1 else [1, 1, 3e38]))
    distributed.average_gradients([parameter])
    np.testing.assert_allclose(parameter.grad.numpy(), [math.inf, math.nan, 3e38], 1e-6)
    scaler, optimizer = optim.GradScaler(), optim.SGD([parameter], lr=1.0)
    scale = scaler.scale(wg.ones(())).item()
    scaler.step(optimizer)
    scaler.update()
    assert parameter.tolist() == [0, 0, 0] and scaler.get_scale() == scale / 2


def check_broadcast_keeps_every_bit_and_reaches_recordings():
    def arrays(rank):
        values = np.array([[0, 2**24 + 1, 7], [1, 0, 3]]) + rank
        return [values.astype("i4"), -values.astype("f4"), (values % 9).astype("f2"), values.astype(bool)]

    tensors = [wg.tensor(each) for each in arrays(RANK)]
    tensors[0] = wg.tensor(arrays(RANK)[0].T.copy()).T
    weight = tensors[1].requires_grad_()
    double = wg.capture(lambda: weight.detach() * 2)
    before, queued = double(), weight.detach() + 0
    distributed.broadcast_parameters(tensors)
    for tensor, expected in zip(tensors, arrays(0), strict=True):
        assert tensor.numpy().tobytes() == expected.tobytes()
    np.testing.assert_array_equal([before.numpy() / 2, queued.numpy()], [arrays(RANK)[1]] * 2)
    np.testing.assert_array_equal(double().numpy(), 2 * arrays(0)[1])


def check_ranks_that_disagree_all_raise_and_can_go_on():
    for exchange in (distributed.average_gradients, distributed.broadcast_parameters):
        with pytest.raises(ValueError, match="rank 1's tensors differ"):
            exchange([with_gradient(wg.ones((2, 3) if RANK == 1 else (3, 2)))])
    with pytest.raises(RuntimeError, match="same calls"):
        distributed.barrier() if RANK else distributed.average(1)
    assert distributed.average(RANK) == MEAN_RANK


def check_a_ranks_child_is_not_a_rank():
    if RANK == 1:
        code = "from wgtensor import distributed; distributed.barrier(); print(distributed.size())"
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


if __name__ == "__main__":
    stream.planner.poison = True
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            distributed.barrier()
    if RANK == 0:
        print(f"passed on {SIZE} ranks")
