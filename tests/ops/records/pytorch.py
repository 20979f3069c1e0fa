"""`tests/test_pytorch_spellings.py` compares these with PyTorch. They share records, since each is a few other ops."""

import numpy as np
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops.harness import Call, Record, arrays


def shaped(x):
    first, _ = wg.chunk(wg.cat([x, wg.narrow(x, 1, 1, 2)], 1), 2, 1)
    return wg.unbind(wg.unflatten(wg.flatten(wg.repeat_interleave(first, 2, 0)), 0, (2, -1)))[1]


def shaped_reference(x):
    return np.repeat(np.hstack([x, x[:, 1:3]])[:, :3], 2, 0).reshape(2, -1)[1]


def indexed(x, source, index):
    rows = index[:, 0]
    moved = wg.index_add(wg.index_select(x, 0, rows), 0, rows, source)
    return wg.gather(x, 1, index), wg.take_along_dim(x, index, 1), wg.scatter(x, 1, index, source), moved


def indexed_reference(x, source, index):
    scattered, moved, picked = x.copy(), x[index[:, 0]], np.take_along_axis(x, index, 1)
    np.put_along_axis(scattered, index, source[:, :1], 1)
    np.add.at(moved, index[:, 0], source)
    return picked, picked, scattered, moved


def mixed(a, b):
    return wg.addcdiv(wg.addcmul(wg.lerp(a, b, wg.rsqrt(b + 1)), a, b, value=2), a, b)


def summed(a, b):
    return wg.mm(a, b.T), wg.bmm(a[None], b.T[None]), wg.norm(a, dim=1), wg.amax(a, dim=1), wg.amin(a, dim=0)


def summed_reference(a, b):
    return a @ b.T, (a @ b.T)[None], np.linalg.norm(a, axis=1), a.max(1), a.min(0)


def record(function, reference, calls, large, *names, **options):
    covers = [getattr(wg, name) for name in names]
    return Record(function, reference, calls, large=large, covers=covers, slow=True, **options)


MATRIX, POSITIVE = arrays((4, 4)), arrays((4, 4), low=0.5)
LARGE = np.random.default_rng(0).normal(size=(2, 300, 4)).astype("f4")
RECORDS = [
    record(
        lambda a, b: (wg.cdist(a, b), wg.diag_embed(a)),
        lambda a, b: (np.linalg.norm(a[:, None] - b, axis=-1), a[..., None] * np.eye(4)),
        st.builds(Call, MATRIX, MATRIX),
        Call(LARGE[0], LARGE[1, :4]),
        *["cdist", "diag_embed"],
        name="cdist",
    ),
    record(
        shaped,
        shaped_reference,
        st.builds(Call, MATRIX),
        (300, 4),
        *["cat", "chunk", "narrow", "flatten", "unflatten", "unbind", "repeat_interleave"],
    ),
    record(
        indexed,
        indexed_reference,
        st.builds(Call, MATRIX, MATRIX, arrays((4, 1), "int32", 0, 3)),
        Call(*LARGE, np.arange(300, dtype="i4")[:, None] % 4),
        *["gather", "take_along_dim", "scatter", "index_select", "index_add"],
    ),
    record(
        mixed,
        lambda a, b: a + (b - a) / np.sqrt(b + 1) + 2 * a * b + a / b,
        st.builds(Call, MATRIX, POSITIVE),
        (300, 4),
        *["lerp", "rsqrt", "addcmul", "addcdiv"],
    ),
    record(
        summed, summed_reference, st.builds(Call, MATRIX, MATRIX), Call(*LARGE.mT), "mm", "bmm", "norm", "amax", "amin"
    ),
    record(
        wg.masked_select,
        lambda x, mask: x[mask],
        st.builds(Call, MATRIX, arrays((4, 4), "bool")),
        (300, 4),
        replays=False,
    ),
]
NOT_OPS = [wg.is_tensor, wg.manual_seed, wg.multinomial, wg.rand, wg.rand_like, wg.randint, wg.randn]
NOT_OPS += [wg.randn_like, wg.randperm]
