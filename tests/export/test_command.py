"""`wgtensor export`, short of opening the page."""

import pytest

from tests.cli.support import small_config
from tests.export.support import byte_model, contents_of, manifest_of
from wgtensor.cli import main
from wgtensor.models import GPT2, Llama, LlamaConfig, from_pretrained


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return byte_model(tmp_path / "run")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_page_is_also_a_model_folder(model, tmp_path, capsys, family):
    if family == "llama":
        shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
        model = Llama(LlamaConfig(vocab_size=256, max_position_embeddings=16, num_hidden_layers=1, **shape))
        model.save_pretrained("run")
    assert main(["export", "run", "--out", "my site", "-b", "2"]) == 0
    assert "python -m http.server --bind 127.0.0.1 --directory 'my site'" in capsys.readouterr().out
    site = tmp_path / "my site"
    assert manifest_of(site)["functions"][0]["inputs"][0]["shape"] == [2, 16] and (site / "index.html").exists()
    for name, weight in from_pretrained(site).state_dict().items():
        assert weight.tolist() == model.state_dict()[name].tolist()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("missing --out site", "missing: no such folder"),
        (". --out site", "there is no model here"),
        ("words --out site", "needs a byte-level model, and this one has a vocabulary of 300 tokens"),
        ("other --out site", "has a tokenizer of its own"),
        ("run --out site -t 17", "longer than the model's 16 positions"),
        ("run --out run", "neither empty nor an earlier export"),
    ],
)
def test_refusals_give_the_reason_and_change_nothing(model, tmp_path, capsys, words, cause):
    GPT2(small_config(300, None)).save_pretrained("words")
    model.save_pretrained("other")
    (tmp_path / "other" / "tokenizer.json").write_text("{}")
    before = contents_of(tmp_path)
    assert main(["export", *words.split()]) == 1
    assert cause in capsys.readouterr().err
    assert contents_of(tmp_path) == before and not (tmp_path / "site").exists()
