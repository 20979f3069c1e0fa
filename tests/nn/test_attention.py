import numpy as np
import pytest

import wgtensor as wg
from tests.nn.peer import assert_close, assert_same_function, normal, torch, twins
from wgtensor import nn

X, MEMORY = normal(2, 5, 16), normal(2, 7, 16)
LATER = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3]])


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    ("options", "inputs", "masks"),
    [
        ({}, [X, X, X], {}),
        ({"bias": False, "batch_first": False}, [X, X, X], {}),
        ({}, [X, X, X], {"attn_mask": LATER, "is_causal": True}),
        ({}, [X, X, X], {"attn_mask": LATER, "key_padding_mask": PADDING, "average_attn_weights": False}),
        ({}, [X, MEMORY, MEMORY], {"attn_mask": normal(4, 5, 7), "key_padding_mask": normal(2, 7)}),
        ({"kdim": 3, "vdim": 4}, [X, normal(2, 7, 3), normal(2, 7, 4)], {}),
        ({}, [X[1]] * 3, {"key_padding_mask": PADDING[1]}),
    ],
    ids=["self", "length first", "causal", "bool masks", "float masks", "other widths", "unbatched"],
)
def test_attention_equals_pytorch(options, inputs, masks, need_weights):
    modules = twins("MultiheadAttention", 16, 2, **{"batch_first": True} | options)
    assert_same_function(*modules, *inputs, need_weights=need_weights, **masks)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("kv_heads", [2, 4])
def test_grouped_queries_equal_pytorch_with_repeated_heads(kv_heads, need_weights):
    ours = nn.MultiheadAttention(16, 4, batch_first=True, num_kv_heads=kv_heads)
    nn.init.normal_(ours.in_proj_bias)
    theirs = torch.nn.MultiheadAttention(16, 4, batch_first=True)
    shared = np.arange(2 * kv_heads * 4).reshape(-1, 4).repeat(4 // kv_heads, axis=0)
    rows = [*range(16), *(16 + shared.flatten())]
    state = {name: each.numpy()[rows if "in_" in name else ...] for name, each in ours.state_dict().items()}
    theirs.load_state_dict({name: torch.tensor(each) for name, each in state.items()})
    x, peer_x = wg.tensor(X), torch.tensor(X)
    out, weights = ours(x, x, x, need_weights=need_weights, is_causal=True)
    expected, expected_weights = theirs(peer_x, peer_x, peer_x, attn_mask=torch.tensor(LATER))
    assert_close(out, expected)
    if need_weights:
        assert_close(weights, expected_weights)


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, {}),
        (
            {"activation": "gelu", "norm_first": True, "batch_first": True, "bias": False},
            {"src_mask": LATER, "src_key_padding_mask": PADDING},
        ),
    ],
)
def test_transformer_block_equals_pytorch(options, masks):
    assert_same_function(*twins("TransformerEncoderLayer", 16, 2, 24, 0.0, **options), X, **masks)


def test_attention_drops_only_in_training():
    attention = nn.MultiheadAttention(16, 2, dropout=0.5, batch_first=True)
    for need_weights in (True, False):
        for is_training in (True, False):
            first, second = (attention.train(is_training)(X, X, X, None, need_weights)[0].numpy() for _ in range(2))
            assert np.array_equal(first, second) != is_training


def test_rotary_embedding_turns_each_pair_by_its_position():
    angles = np.outer(np.arange(3000, 3005), 500.0 ** (-np.arange(8) / 8))
    turned = (X[..., :8] + 1j * X[..., 8:]) * np.exp(1j * angles)
    rotary = nn.RotaryEmbedding(16, base=500.0)
    np.testing.assert_allclose(rotary(X, 3000).numpy(), np.concatenate([turned.real, turned.imag], -1), atol=2e-6)
    assert rotary.state_dict() == {}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: nn.MultiheadAttention(16, 3), ValueError, "multiple of num_heads 3"),
        (lambda _: nn.MultiheadAttention(16, 4, num_kv_heads=3), ValueError, "num_kv_heads 3"),
        (lambda attend: attend(X, X, MEMORY), ValueError, "as many keys as values"),
        (lambda attend: attend(X, X, X, PADDING.T), ValueError, r"key_padding_mask must have shape \(2, 5\)"),
        (lambda attend: attend(X, X, X, attn_mask=LATER.astype(int)), TypeError, "bool or float"),
        (lambda _: nn.RotaryEmbedding(16, 8)(X, 4), ValueError, "max_seq_len 8"),
        (lambda _: nn.TransformerEncoderLayer(16, 2, activation="swish"), ValueError, "swish"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.MultiheadAttention(16, 2, batch_first=True))
