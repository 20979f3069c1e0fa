"""The BERT example, beside the same fine-tuning in transformers."""

import numpy as np
import pytest

import wgtensor as wg
from tests.examples.test_trainers import example

pytestmark = pytest.mark.slow


def test_it_follows_transformers_and_learns():
    torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
    script = example("text_classifier")
    wg.random.seed(0)
    try:
        model, batches = script["load_classifier"](dropout=0.0), script["batches"](2)
    except OSError as error:
        pytest.skip(f"{script['MODEL']} cannot be fetched: {error}")
    twin = transformers.BertForSequenceClassification.from_pretrained(script["MODEL"], num_labels=3).eval()
    twin.classifier.load_state_dict({name: torch.tensor(each.numpy()) for name, each in model[1].state_dict().items()})
    optimizer, expected = torch.optim.AdamW(twin.parameters(), lr=script["LEARNING_RATE"]), []
    for batch in batches:
        ids, labels = map(torch.tensor, batch)
        assert (ids == 0).any()
        optimizer.zero_grad()
        loss = twin(ids, attention_mask=ids != 0, labels=labels).loss
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    losses = script["fine_tune"](model, 2)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    assert losses[-1] < 0.5 * losses[0]
    assert script["accuracy"](model) > 0.85
