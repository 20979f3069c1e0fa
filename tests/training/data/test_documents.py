"""Running text gets the model's own tokens between documents, and its cache can be trusted."""

import json
from pathlib import Path

import pytest

from tests.training.data.styles import write_records, write_tokenizer
from wgtensor.training.data import load_tokenizer


def documents(*texts):
    return write_records(Path("a.jsonl"), [{"text": each} for each in texts])


def spelled(native, data):
    """The text, with a bar on each side of a special token."""
    tokens = [token for shard in data.train.shards for token in shard.map().tolist()]
    added = native.get_added_tokens_decoder()
    return "".join(f"|{added[each]}|" if each in added else native.decode([each]) for each in tokens).replace("||", "|")


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["A", "B"], {}, "|<s>|A|</s>|<s>|B|</s>|"),
        (["<s>A</s>", "<s>B</s>"], {}, "|<s>|A|</s>|<s>|B|</s>|"),
        (["A<|im_end|>B"], {}, "|<s>|A|<|im_end|>|B|</s>|"),
        (["A</s>"], {"special_tokens_as_text": True}, "|<s>|A</s>|</s>|"),
        (["A</s>", "B"], {"data_version": 1}, "|</s>|A</s>|</s>|B"),
    ],
)
def test_documents_start_and_end_as_the_model_expects(load, texts, options, expected):
    native = write_tokenizer(Path("base"), "base")
    assert spelled(native, load(documents(*texts), "base", hold_out=False, **options)) == expected
    assert load_tokenizer("base").document_start == [native.token_to_id("<s>")]


def test_spelled_tokens_are_counted(load):
    data = load(documents(*["<|im_start|>user\nHi<|im_end|>"] * 3))
    assert data.describe(9)["special tokens"].startswith("6 spelled")


@pytest.mark.parametrize("source", ["tokenizer_config.json", "generation_config.json", "config.json"])
def test_the_end_token_is_the_models_own_and_stays_so_in_a_copy(load, source):
    native = write_tokenizer(Path("model"), "chatml")
    end = native.token_to_id("<|im_end|>")
    if source != "tokenizer_config.json":
        Path("model/tokenizer_config.json").unlink()
        Path("model", source).write_text(
            json.dumps({"eos_token_id": [5, end]} if source == "config.json" else {"eos_token_id": end})
        )
    assert spelled(native, load(documents("A", "B"), "model", hold_out=False)) == "|<|im_end|>|A|<|im_end|>|B"
    Path("copy").mkdir()
    for name, data in load_tokenizer("model").files().items():
        Path("copy", name).write_bytes(data)
    assert load_tokenizer("copy").end_of_text == end


@pytest.mark.parametrize("record", [{"text": "The kettle is on."}, {"prompt": "Hot?", "completion": "Yes"}])
def test_the_cache_is_used_again_unless_it_is_damaged(load, record):
    path = write_records(Path("a.jsonl"), [record] * 20)
    first = load(path)
    files = {each: each.read_bytes() for each in first.paths[0].parent.iterdir()}
    times = [each.stat().st_mtime_ns for each in files]
    assert load(path).describe(99) == first.describe(99) and [each.stat().st_mtime_ns for each in files] == times
    for each, data in files.items():
        for damaged in (data[:-4] + bytes([data[-4] ^ 1]) + data[-3:], data.replace(b'": 1', b'": 2')[:-2], None):
            each.unlink() if damaged is None else each.write_bytes(damaged)
            assert load(path).checksum == first.checksum and each.read_bytes() == data
    assert load(path, "llama").paths != first.paths
