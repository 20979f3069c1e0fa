import itertools
import json

import numpy as np
import pytest

from tests.cli.support import small_config
from tests.training.data.styles import write_tokenizer
from tests.training.support import write_bpe, write_llmc_tokenizer
from wgtensor.cli.terminal import harmless
from wgtensor.models import GPT2
from wgtensor.stream import stream


def speaks(monkeypatch, tokens):
    """Has the model give `tokens`, and collects its prompts."""
    prompts = []

    def generate_stream(self, ids, count, **options):
        prompts.append(ids)
        return itertools.islice(map(np.array, tokens), count)

    monkeypatch.setattr(GPT2, "generate_stream", generate_stream)
    return prompts


@pytest.mark.parametrize("flags", ["--greedy", "--temperature 0", "--top-k 1", "--top-p 1e-6"])
def test_greedy_text_is_the_models(cli, pretrained, flags):
    expected = bytes(pretrained.generate(list(b"ab"), 6).tolist()).decode(errors="replace")
    assert cli(f"generate --model base ab -g 6 {flags}").out == harmless(expected) + "\n"


def test_a_seed_repeats_a_sample(cli, pretrained):
    first, again, other, *unseeded = (
        cli(f"generate --model base -g 12 {flags}").out for flags in ("--seed 1", "--seed 1", "--seed 2", "", "")
    )
    assert first == again and len({first, other, *unseeded}) == 4


def test_mixed_precision_works_or_says_why_not(cli, pretrained):
    result = cli("generate --model base --prompt ab -g 4 --precision mixed", status=0 if stream.caps.f16 else 1)
    assert result.out.startswith("ab") if stream.caps.f16 else "float16" in result.err


def test_control_characters_are_spelled_out_in_text_and_in_samples(cli, train, pretrained, monkeypatch):
    speaks(monkeypatch, "é\x1b[2J\r\x9b\u202e\t🙂\n".encode())
    shown = "é\\x1b[2J\\r\\x9b\\u202e\t🙂\n"
    assert cli("generate --model base", "\a").out == f"\\x07{shown}\n"
    assert f"---\n{shown}\n---" in train("--steps 1 -s 1").out


def test_generation_ends_at_the_end_of_text(cli, tmp_path, monkeypatch):
    native = write_bpe(tmp_path / "model")
    GPT2(small_config(280, 0)).save_pretrained(tmp_path / "model")
    speaks(monkeypatch, native.encode(" is hot<|endoftext|> no").ids)
    assert cli("generate --model model It").out == "It is hot\n"


def test_llmcs_files_generate_with_no_prompt(cli, tmp_path, monkeypatch):
    GPT2(small_config(3, 2)).save_llmc(tmp_path / "model.bin")
    speaks(monkeypatch, [0, 1, 0])
    assert cli("generate --model model.bin").out == "0 1 0 \n"
    write_llmc_tokenizer(tmp_path / "gpt2_tokenizer.bin", [b"to", b" be ", b"."], 2)
    assert cli("generate --model model.bin").out == "to be to\n"
    assert "--tokenizer" in cli("generate --model model.bin hello", status=1).err
    assert "outside the model's vocabulary" in cli("generate --model model.bin hi --tokenizer bytes", status=1).err


def test_generation_starts_and_stops_with_the_models_own_tokens(cli, tmp_path, monkeypatch):
    native = write_tokenizer(tmp_path / "model", "base")
    GPT2(small_config(284, None)).save_pretrained(tmp_path / "model")
    start, *stops = map(native.token_to_id, ("<s>", "</s>", "<|im_end|>", "z"))
    (tmp_path / "model/generation_config.json").write_text(json.dumps({"eos_token_id": stops[1:]}))
    for stop in stops:
        prompts = speaks(monkeypatch, [native.token_to_id("A"), stop, native.token_to_id("B")])
        assert cli("generate --model model").out == "A\n" and prompts == [[start]]


def test_weights_that_are_not_finite_are_an_error(cli, pretrained):
    pretrained.ln_f.weight.data[0] = np.nan
    pretrained.save_pretrained("broken")
    result = cli("generate --model broken ab --greedy", status=1)
    assert "not finite" in result.err and result.out == "ab"
