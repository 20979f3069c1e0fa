"""Stacks of transformer blocks, against PyTorch."""

import numpy as np
import pytest

from tests.nn.peer import assert_same_function, normal, torch, twins
from wgtensor import nn

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Support for mismatched")


def test_one_pair_of_sequences():
    ours, theirs = twins("Transformer", 8, 2, 1, 1, 8, 0.0, bias=False)
    assert_same_function(ours, theirs, normal(4, 8), normal(4, 8, seed=1))


@pytest.mark.slow
@pytest.mark.parametrize(("batch_first", "norm_first"), [(False, False), (True, True)])
def test_every_mask(batch_first, norm_first):
    ours, theirs = twins("Transformer", 8, 2, 2, 2, 16, 0.0, "gelu", batch_first=batch_first, norm_first=norm_first)
    source, target = (normal(*((2, steps) if batch_first else (steps, 2)), 8) for steps in (5, 3))
    padding = np.arange(5) >= np.array([[5], [3]])
    masks = {
        "src_mask": normal(5, 5),
        "tgt_mask": ours.generate_square_subsequent_mask(3).numpy(),
        "memory_mask": np.eye(3, 5, 1, dtype=bool),
        "src_key_padding_mask": padding,
        "tgt_key_padding_mask": padding[:, 1:4],
        "memory_key_padding_mask": padding,
    }
    assert_same_function(ours, theirs, source, target, **masks, tgt_is_causal=True)


def test_the_causal_mask_and_the_copies_of_a_layer():
    expected = torch.nn.Transformer.generate_square_subsequent_mask(3)
    assert nn.Transformer.generate_square_subsequent_mask(3).tolist() == expected.tolist()
    layer = nn.TransformerDecoderLayer(8, 2, 8)
    decoder = nn.TransformerDecoder(layer, 2)
    nn.init.zeros_(decoder.layers[0].linear1.weight)
    assert len(list(decoder.parameters())) == 2 * len(list(layer.parameters()))
    assert decoder.layers[1].linear1.weight.tolist() == layer.linear1.weight.tolist() != [[0] * 8] * 8
