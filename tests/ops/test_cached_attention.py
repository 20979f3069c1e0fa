from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

import wgtensor as wg
from tests.ops.harness import scattered
from tests.ops.records.attention import attention
from tests.ops.records.rotary import reference as rotate
from tests.support import gpu_kernels, tight_limits
from wgtensor.ops.neural.cached_attention import cached_attention
from wgtensor.stream import stream


def reference(q, keys, values):
    keys, values = (np.repeat(each, q.shape[1] // each.shape[1], axis=1).astype("f8") for each in (keys, values))
    scores = q @ keys.mT / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ values


@pytest.mark.parametrize(
    ("limits", "groups", "width", "capacity", "dtype"),
    [
        (nullcontext, 4, 64, 300, "f4"),
        (nullcontext, 1, 3, 40, "f4"),
        (partial(gpu_kernels, cores=12), 2, 64, 600, "f4"),
        (gpu_kernels, 2, 24, 300, "f2"),
        (gpu_kernels, 4, 6, 300, "f4"),
        (gpu_kernels, 1, 256, 40, "f2"),
        (tight_limits, 2, 8, 20, "f4"),
    ],
)
def test_appends_and_attends(limits, groups, width, capacity, dtype):
    random = np.random.default_rng(0)
    with limits():
        for position in sorted({0, 1, 17, min(256, capacity - 1), min(257, capacity - 1), capacity - 1}):
            q, k, v = (random.normal(size=(2, heads, 1, width)).astype(dtype) for heads in (4, groups, groups))
            q *= 30 if position == 17 else 1
            entries = random.normal(size=(2, 2, groups, capacity, width)).astype(dtype)
            entries[..., position:, :] = np.nan
            cache = wg.tensor(entries)
            out = cached_attention(scattered(q), wg.tensor(k), scattered(v), cache, wg.tensor(position))
            entries[..., position : position + 1, :] = k, v
            np.testing.assert_array_equal(cache.numpy(), entries)
            expected = reference(q, *entries[..., : position + 1, :])
            np.testing.assert_allclose(out.numpy(), expected, atol=2e-3 if dtype == "f2" else 3e-5)


@pytest.mark.parametrize("position", [-1, 5])
def test_a_position_outside_the_cache_raises_and_writes_nothing(position):
    token, cache = wg.ones((1, 2, 1, 4)), wg.zeros((2, 1, 2, 5, 4))
    with pytest.raises(IndexError, match=f"position {position} is outside a cache of 5"):
        cached_attention(token, token, token, cache, wg.tensor(position)).numpy()
    assert not cache.numpy().any()


@pytest.mark.parametrize(
    ("limits", "width", "rotated", "window"),
    [(nullcontext, 16, 8, 9), (partial(stream.limited, max_bindings=8), 16, 16, None)],
)
def test_turns_of_any_length_equal_attention_over_the_whole_text(limits, width, rotated, window):
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(2, heads, 24, width)).astype("f4") for heads in (4, 2, 2))
    cos, sin = random.uniform(-1, 1, (2, 2, 1, 24, rotated // 2)).astype("f4")
    first, options = np.array([0, 3], "i4"), {"scale": 0.3, "window": window, "softcap": 2.0}
    turned = (rotate(each.astype("f8"), cos, sin) for each in (q, k))
    segments = np.arange(24) >= first[:, None]
    expected = attention(*turned, v, is_causal=True, enable_gqa=True, segments=segments, **options)
    with limits():
        cache = wg.full((2, 2, 2, 30, width), np.nan)
        for start, end in pairwise([0, 7, 8, 9, 22, 23, 24]):
            *tokens, c, s = (wg.tensor(each[:, :, start:end]) for each in (q, k, v, cos, sin))
            position = wg.tensor(start) if end == start + 1 else start
            out = cached_attention(*tokens, cache, position, first=wg.tensor(first), rotation=(c, s), **options)
            np.testing.assert_allclose(out.numpy(), expected[:, :, start:end], atol=1e-5)


def test_each_row_may_have_its_own_position():
    random = np.random.default_rng(0)
    (q, k, v), entries = random.normal(size=(3, 2, 2, 1, 4)), random.normal(size=(2, 2, 2, 5, 4))
    out = cached_attention(*map(wg.tensor, (q, k, v, entries, [4, 1]))).numpy()
    for row, position in enumerate([4, 1]):
        entries[:, row, :, position] = k[row, :, 0], v[row, :, 0]
        expected = reference(q, *entries[..., : position + 1, :])
        np.testing.assert_allclose(out[row], expected[row], atol=1e-5)


def test_bad_arguments():
    token, cache = wg.ones((1, 2, 1, 4)), wg.zeros((2, 1, 2, 5, 4))
    with pytest.raises(ValueError, match="cached_attention: needs q"):
        cached_attention(wg.ones((1, 3, 1, 4)), token, token, cache, wg.tensor(0))
    with pytest.raises(TypeError, match="int32"):
        cached_attention(token, token, token, cache, wg.tensor(0.0))
    with pytest.raises(RuntimeError, match="no gradient"):
        cached_attention(token.copy().requires_grad_(), token, token, cache, wg.tensor(0))
