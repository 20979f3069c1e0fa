import hashlib
import json
import sys
import tracemalloc

import numpy as np
import pytest

from tests.training.support import TEXT, read_tokens, write_bpe
from wgtensor.training.data import corpus, text, tokenizing


@pytest.fixture
def tokens_of(cli, tmp_path):
    """All the tokens of a corpus, which are its bytes unless another tokenizer is named."""

    def run(source, *flags):
        cli("tokenize --out tokens --overwrite --tokenizer bytes", source, *flags)
        val, train = read_tokens(tmp_path / "tokens")
        return val + train

    return run


@pytest.mark.slow
def test_shakespeare_gives_llmcs_files(cli, tmp_path, shared_data):
    pytest.importorskip("tokenizers")
    cli("tokenize", shared_data("tinyshakespeare.txt"))
    assert [
        hashlib.sha256((tmp_path / f"tokens/{name}.bin").read_bytes()).hexdigest() for name in ("val", "train")
    ] == [
        "fe99db720dc7c83e694806d4e047a952909411da1daccde4ccc2e55f40882a62",
        "8a70606be574040c26d225694f5f9759973b419852d22f7fe5c118e1b359dcc8",
    ]


@pytest.mark.parametrize("style", ["gpt2", "sentencepiece"])
@pytest.mark.parametrize("ending", ["", "\n\n\n\n.", " <|endoftext|> "])
@pytest.mark.parametrize(("chunk", "flags"), [(5, []), (4096, ["--special-tokens-as-text"])])
def test_small_pieces_give_the_tokens_of_whole_sections(tokens_of, tmp_path, monkeypatch, style, ending, chunk, flags):
    native = write_bpe(tmp_path / "bpe", style)
    native.encode_special_tokens = bool(flags)
    whole = TEXT + "\n\n" + TEXT.replace("\n\n", "\n") + ending
    (tmp_path / "a.txt").write_bytes(whole.encode())
    *sections, last = whole.split("\n\n")
    expected = [
        token for each in [*(each + "\n\n" for each in sections), last] for token in [0, *native.encode(each).ids]
    ]
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(corpus, "PIECE_CHARACTERS", 40)
    assert tokens_of("a.txt", "--tokenizer", "bpe", *flags) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_encodings_and_line_endings_change_nothing(tokens_of, tmp_path, monkeypatch, newline, encoding, mark):
    monkeypatch.setattr(text, "CHUNK_BYTES", 101)
    (tmp_path / "naïve [文] text.txt").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert bytes(tokens_of("naïve [文] text.txt")) == TEXT.encode()


@pytest.mark.parametrize("chunk", [4, 4096])
def test_blank_lines_around_the_text_change_nothing(tokens_of, tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk)
    (tmp_path / "a.txt").write_bytes(f"\n \t\n\n\n     {TEXT}\n  \n\n\n ".encode())
    assert bytes(tokens_of("a.txt")) == f"     {TEXT}".encode()


def test_an_unknown_encoding_names_the_byte_and_the_flag(cli, tokens_of, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 7)
    (tmp_path / "old.txt").write_bytes("a cup at the café, please".encode("cp1252"))
    error = cli("tokenize old.txt --tokenizer bytes", status=1).err
    assert "old.txt: byte 0xe9 at offset 16" in error and "--encoding" in error
    assert not (tmp_path / "tokens").exists()
    assert bytes(tokens_of("old.txt", "--encoding", "cp1252")).decode() == "a cup at the café, please"


def test_folders_and_globs_are_read_in_name_order(tokens_of, tmp_path):
    (tmp_path / "docs/deep").mkdir(parents=True)
    files = {"b.md": "second part", "a.txt": "first part\n", "deep/c": "third", "empty.txt": "", ".hidden": "no"}
    for name, contents in (files | {"picture.png": "\0\0"}).items():
        (tmp_path / "docs" / name).write_bytes(contents.encode())
    assert bytes(tokens_of("docs")) == b"first part\nsecond part\nthird"
    assert bytes(tokens_of("docs/[ab].*")) == b"first part\nsecond part"


def test_each_json_record_is_one_document(tokens_of, tmp_path):
    native = write_bpe(tmp_path / "bpe")
    documents = ["The café\n\nis hot", "Scene\u2028two 🙂"]
    lines = [json.dumps({"id": 1, "body": each}, ensure_ascii=False) for each in (documents[0], "", documents[1])]
    (tmp_path / "a.jsonl").write_bytes(("\r\n" + "\r\n \r\n".join(lines)).encode("utf-16"))
    expected = [token for each in documents for token in [0, *native.encode(each).ids]]
    assert tokens_of("a.jsonl", "--tokenizer", "bpe", "--text-field", "body") == expected


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.txt", b"", "a.txt: the corpus is empty"),
        ("a.txt", b"\xef\xbb\xbf" + b" \r\n" * 50, "a.txt: the corpus is empty"),
        ("a.txt", b"tiny", "a.txt: the corpus is too small"),
        ("a.txt", b"some text\0and a zero", "a.txt: byte 0x00 at offset 9"),
        ("a.txt", "cut short é".encode()[:-1], "a.txt: byte 0xc3 at offset 10"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b', "a.jsonl, line 3: not JSON"),
        ("a.jsonl", b'{"body": "a"}', 'a.jsonl, line 1: no "text" field (it has body)'),
        ("a.jsonl", b'{"text": null}', '"text" must be a string, not null'),
        ("a.jsonl", b'["a"]', "must be a JSON object"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "half of a Unicode character"),
        ("a.bin", b"\1\0\2\0", "a.bin: this is a token file already"),
    ],
)
def test_a_bad_corpus_is_refused_by_name(cli, tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    assert message in cli("tokenize --tokenizer bytes", name, status=1).err


@pytest.mark.parametrize(("size", "held_out"), [(1000, 100), (400_000, 32768)])
def test_validation_is_the_first_tenth_at_most(cli, tmp_path, size, held_out):
    (tmp_path / "a.txt").write_text("x" * size)
    cli("tokenize --tokenizer bytes --data a.txt")
    assert [len(each) for each in read_tokens(tmp_path / "tokens")] == [held_out, size - held_out]


def test_old_files_are_kept_unless_asked_and_survive_a_failure(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizing, "SHARD_TOKENS", 400)
    (tmp_path / "a.txt").write_text("x" * 1000)
    (tmp_path / "bad.txt").write_bytes(b"x" * 2_000_000 + b"\xff")
    cli("tokenize --tokenizer bytes a.txt")
    before = {path.name: path.stat().st_size for path in (tmp_path / "tokens").iterdir()}
    assert before == {"val.bin": 1224, "train.bin": 1824, "train_0001.bin": 1824, "train_0002.bin": 1224}
    assert "--overwrite" in cli("tokenize --tokenizer bytes a.txt", status=1).err
    monkeypatch.setattr(tokenizing, "SHARD_TOKENS", 1 << 30)
    cli("tokenize --tokenizer bytes bad.txt --overwrite", status=1)
    assert {path.name: path.stat().st_size for path in (tmp_path / "tokens").iterdir()} == before
    cli("tokenize --tokenizer bytes a.txt --overwrite")
    assert sorted(path.name for path in (tmp_path / "tokens").iterdir()) == ["train.bin", "val.bin"]


def test_a_large_vocabulary_gets_wide_tokens(cli, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    native = tokenizers.Tokenizer(tokenizers.models.WordLevel({"low": 0, "high": 70000}, "low"))
    native.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    (tmp_path / "words.json").write_text(native.to_str())
    (tmp_path / "a.txt").write_text("high low " * 10)
    cli("tokenize a.txt --tokenizer words.json")
    assert np.fromfile(tmp_path / "tokens/train.bin", "<i4", 3).tolist() == [20240801, 7, 18]
    assert read_tokens(tmp_path / "tokens", "<u4")[0] == [70000, 0]


@pytest.mark.parametrize("unit", ["some words, and no blank line\n", "x"])
def test_memory_does_not_grow_with_the_corpus(cli, tmp_path, unit):
    (tmp_path / "a.txt").write_text(unit * (12_000_000 // len(unit)))
    tracemalloc.start()
    try:
        cli("tokenize a.txt --tokenizer bytes")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_missing_extra_gives_the_install_command(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    (tmp_path / "a.txt").write_text(TEXT, "utf-8")
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "pip install" in cli("tokenize a.txt --tokenizer tokenizer.json", status=1).err
