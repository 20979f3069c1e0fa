"""No compiler clamps the built-in kernels, so all that follows a failed check must stay in bounds by itself."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import gpu_kernels
from wgtensor.stream import stream

WILD = [1000, 1 << 20, 1 << 28, 1 << 30, 2**31 - 1, -1000, -(1 << 30), -(2**31)]


def assigned(table, ids):
    table = table * 1
    table[ids] = wg.ones((ids.size, 8)) * ids[:, None]
    return table


OPS = {
    "take": lambda table, ids: wg.take(table, ids, axis=1),
    "two arrays": lambda table, ids: table[ids, ids],
    "along": lambda table, ids: wg.take_along_axis(table, ids[:, None], axis=1),
    "assignment": assigned,
    "scatter_add": lambda table, ids: wg.scatter_add(table, ids, table),
    "embedding": lambda table, ids: F.embedding(ids, table, padding_idx=1),
    "cross_entropy": lambda table, ids: F.cross_entropy(table, ids, wg.ones(8), reduction="none"),
    "linear_cross_entropy": lambda table, ids: F.linear_cross_entropy(table, table[:5], ids),
    "nll_loss": lambda table, ids: F.nll_loss(table, ids, wg.ones(8)),
}


@pytest.mark.parametrize("kernels", [stream.limited, gpu_kernels], ids=["native", "gpu"])
@pytest.mark.parametrize("op", OPS)
def test_wild_indices_raise_and_harm_no_other_tensor(op, kernels):
    with kernels():
        neighbours = [wg.tensor(np.full((40, 8), 3, "f4")) for _ in range(4)]
        table = wg.tensor(np.ones((40, 8), "f4"), requires_grad=True)
        result = OPS[op](table, wg.tensor([0, 2, *WILD] * 4))
        result.sum().backward()
        with pytest.raises(IndexError, match="out of range"):
            wg.synchronize()
        assert (table.numpy() == 1).all()
        assert all((each.numpy() == 3).all() for each in neighbours)
        assert np.isfinite(table.grad.numpy()).all()
