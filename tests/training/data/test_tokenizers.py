import pytest

from tests.training.support import TEXT, write_bpe, write_llmc_tokenizer
from wgtensor.training.data.tokenizer_lookup import decoder_for, encoder_for, load_tokenizer
from wgtensor.training.data.tokenizers import ByteTokenizer

LINE = "The café's ☕ is hot, 你好 🙂."


@pytest.mark.parametrize("style", ["bytes", "gpt2", "sentencepiece"])
def test_streaming_gives_whole_characters_as_soon_as_they_are_complete(tmp_path, style):
    if style != "bytes":
        write_bpe(tmp_path, style)
    tokenizer = load_tokenizer(style if style == "bytes" else str(tmp_path))
    prompt, ids = tokenizer.encode_prompt("The"), tokenizer.encode_prompt(LINE)
    pieces = list(tokenizer.decode_stream(ids[len(prompt) :], prompt))
    assert "The" + "".join(pieces) == LINE
    assert max(map(len, pieces)) < 8


def test_bytes_that_never_make_a_character_are_shown_as_such(tmp_path):
    assert "".join(ByteTokenizer().decode_stream([0xFF, 65, 0xE4, 0xBD])) == "\ufffdA\ufffd"
    write_bpe(tmp_path)
    tokenizer = load_tokenizer(str(tmp_path))
    assert "".join(tokenizer.decode_stream(tokenizer.encode_prompt("a🦉")[:-1])) == "a\ufffd"


def test_the_byte_tokenizers_file_means_the_same_to_hugging_face(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    native = tokenizers.Tokenizer.from_buffer(ByteTokenizer().files()["tokenizer.json"])
    text = TEXT + "".join(map(chr, range(0x800)))
    assert native.encode(text).ids == list(text.encode())
    assert native.decode(list(text.encode())) == text


def test_llmcs_file_decodes_but_does_not_encode(tmp_path):
    path = write_llmc_tokenizer(tmp_path / "gpt2_tokenizer.bin", [b"ab", b"\xc3", b"\xa9", b"<end>"], 3)
    tokenizer = decoder_for("model", tmp_path, 4)
    assert list(tokenizer.decode_stream([0, 1, 2, 9])) == ["ab", "é"]
    assert tokenizer.end_of_text == 3
    with pytest.raises(ValueError, match="only decodes"):
        tokenizer.encode_prompt("ab")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"gpt2_tokenizer\.bin: truncated"):
        load_tokenizer(str(path))


def test_a_truncated_tokenizer_json_is_refused(tmp_path):
    write_bpe(tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"tokenizer\.json: truncated"):
        load_tokenizer(str(tmp_path))


def test_gpt2s_tokenizer_never_stands_in_for_a_models_own(tmp_path):
    (tmp_path / "vocab.json").write_text("{}")
    assert decoder_for("model", tmp_path, 50257) is None
    with pytest.raises(ValueError, match="older format"):
        encoder_for("model", tmp_path, 50257)
