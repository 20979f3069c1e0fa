import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Call, Record, arrays
from wgtensor.ops.neural.attention import packed_self_attention, scaled_dot_product_attention


def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    mass = weights.sum(-1, keepdims=True)
    return weights / np.where(mass == 0, 1, mass) @ v


def packed(qkv, num_heads, is_causal=False):
    batch, positions, width = qkv.shape
    q, k, v = qkv.reshape(batch, positions, 3, num_heads, -1).transpose(2, 0, 3, 1, 4)
    return attention(q, k, v, is_causal=is_causal).transpose(0, 2, 1, 3).reshape(batch, positions, width // 3)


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
        is_causal=draw(st.booleans()),
        enable_gqa=outer == (2, 4),
    )


@st.composite
def packed_calls(draw):
    heads, size = draw(st.sampled_from([(2, 8), (1, 8), (2, 5)]))
    shape = (draw(st.integers(1, 2)), draw(st.sampled_from([1, 6, 33])), 3 * heads * size)
    return Call(draw(arrays(shape, low=-2, high=2)), heads, is_causal=draw(st.booleans()))


def ones(*shape):
    return np.ones(shape, "f4")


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
        ],
        atol=4e-6,
    ),
    Record(
        packed_self_attention,
        packed,
        packed_calls(),
        errors=[(Call(ones(1, 2, 10), 2), ValueError, "packed_self_attention: shape")],
        atol=4e-6,
    ),
]
