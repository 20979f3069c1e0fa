import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Call, Record, arrays, noise
from wgtensor.ops.neural.attention import packed_self_attention, scaled_dot_product_attention


def attention(
    q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False, window=None, softcap=None, segments=None
):
    if enable_gqa:
        k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if segments is not None:
        is_same = segments[..., :, None] == segments[..., None, :]
        scores = np.where(is_same[..., None, :, :] if segments.ndim > 1 else is_same, scores, -np.inf)
    if window:
        scores = np.where(np.tri(*scores.shape[-2:], -window, dtype=bool), -np.inf, scores)
    if is_causal or window:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    mass = weights.sum(-1, keepdims=True)
    return weights / np.where(mass == 0, 1, mass) @ v


def packed(qkv, num_heads, **options):
    batch, positions, width = qkv.shape
    q, k, v = qkv.reshape(batch, positions, 3, num_heads, -1).transpose(2, 0, 3, 1, 4)
    return attention(q, k, v, **options).transpose(0, 2, 1, 3).reshape(batch, positions, width // 3)


@st.composite
def options(draw, batch, queries, keys):
    """Mostly none but `is_causal`, since a cap and segments each take shaders of their own."""
    chosen = {"is_causal": draw(st.booleans()), "window": draw(st.sampled_from([None, None, 1, 3]))}
    if queries == keys and draw(st.booleans()):
        chosen |= {"softcap": 1.5, "segments": np.sort(draw(arrays((*batch, keys), "int32")))}
    return chosen


@st.composite
def attention_calls(draw):
    outer, key_outer = draw(st.sampled_from([((1, 2), (1, 2)), ((2, 4), (2, 2)), ((), ()), ((2, 1, 2), (2,))]))
    queries, keys = draw(st.sampled_from([(5, 5), (1, 7), (35, 35), (9, 3)]))
    size, value_size = draw(st.sampled_from([(8, 8), (8, 8), (5, 7)]))
    mask = st.none() | arrays((queries, keys), "bool") | arrays((*outer, 1, keys))
    return Call(
        draw(arrays((*outer, queries, size), low=-2, high=2)),
        draw(arrays((*key_outer, keys, size), low=-2, high=2)),
        draw(arrays((*key_outer, keys, value_size))),
        draw(mask),
        enable_gqa=outer == (2, 4),
        **draw(options(outer[:-1], queries, keys)),
    )


@st.composite
def packed_calls(draw):
    heads, size = draw(st.sampled_from([(2, 8), (1, 8), (2, 5)]))
    shape = (draw(st.integers(1, 2)), draw(st.sampled_from([1, 6, 33])), 3 * heads * size)
    return Call(draw(arrays(shape, low=-2, high=2)), heads, **draw(options(shape[:1], shape[1], shape[1])))


def ones(*shape):
    return np.ones(shape, "f4")


def is_not_segments(array):
    return array.dtype != np.int32


RECORDS = [
    Record(
        scaled_dot_product_attention,
        attention,
        attention_calls(),
        specials=[
            Call(ones(2, 8), ones(3, 8), ones(3, 8), np.array([[False] * 3, [True, False, True]])),
            Call(ones(2, 8), ones(3, 8), ones(3, 8), np.full((2, 3), np.finfo("f4").min)),
            Call(ones(2, 8) * 300, ones(3, 8) * 300, ones(3, 8), scale=0.5),
            Call(ones(2, 8) * np.float32("nan"), ones(3, 8), ones(3, 8)),
            Call(ones(2, 8), ones(0, 8), ones(0, 8)),
            Call(ones(0, 2, 8), ones(0, 3, 8), ones(0, 3, 8)),
        ],
        errors=[
            (Call(ones(2, 8), ones(2, 4), ones(2, 4)), ValueError, "do not fit together"),
            (Call(ones(4, 2, 8), ones(2, 2, 8), ones(2, 2, 8)), ValueError, "enable_gqa"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), ones(3, 3)), ValueError, "the mask: cannot broadcast"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), np.ones((2, 2), "i4")), TypeError, "bool or float"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), window=0), ValueError, "window must be a positive integer"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), softcap=0.0), ValueError, "softcap must be a positive"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), segments=ones(2)), TypeError, "segments must be int32"),
            (Call(ones(2, 8), ones(2, 8), ones(2, 8), segments=[0, 0, 1]), ValueError, "segments must have shape"),
            (Call(ones(2, 8), ones(3, 8), ones(3, 8), segments=[0, 0, 1]), ValueError, "as many queries as keys"),
        ],
        # Its parts fit the 16 bindings that Dawn gives.
        large=Call(noise(1, 4, 35, 8), noise(1, 2, 35, 8), noise(1, 2, 35, 8) / 2, noise(35, 35) > -1, enable_gqa=True),
        flips=is_not_segments,
        atol=4e-6,
    ),
    Record(
        packed_self_attention,
        packed,
        packed_calls(),
        errors=[(Call(ones(1, 2, 10), 2), ValueError, "packed_self_attention: shape")],
        flips=is_not_segments,
        atol=4e-6,
    ),
]
