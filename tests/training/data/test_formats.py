import csv
import gzip
import io
import json
import sys
import tracemalloc
from pathlib import Path

import pytest

from tests.training.data.styles import chat, write_records
from wgtensor.training.data import DataOptions, load_tokenizer, text
from wgtensor.training.data.corpus import records_in

QUESTION, ANSWER = 'Is the café, "Ö";\n\nhot?', "Yes,\tit is 🙂"
SHOWN = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n[[{ANSWER}<|im_end|>]]\n"
LAYOUTS = {
    "OpenAI messages": {"messages": chat(f"user: {QUESTION}", f"assistant: {ANSWER}")},
    "ShareGPT": {"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": ANSWER}]},
    "Alpaca": dict(zip(("instruction", "input", "output"), (*QUESTION.split("\n\n"), ANSWER), strict=True)),
    "prompt and completion": {"prompt": QUESTION, "completion": ANSWER},
}
PAIR = {"prompt": "Hot?", "completion": "Yes"}


def write(name, records):
    kind, buffer = name.removesuffix(".gz").rpartition(".")[2], io.StringIO()
    if kind == "parquet":
        pyarrow, sink = pytest.importorskip("pyarrow"), io.BytesIO()
        pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(records), sink)
    elif kind in ("csv", "tsv"):
        rows = [[each if isinstance(each, str) else json.dumps(each) for each in row.values()] for row in records]
        csv.writer(buffer, delimiter="," if kind == "csv" else "\t").writerows([records[0], *rows])
    else:
        buffer.write(json.dumps(records, indent=1) if kind == "json" else "\n".join(map(json.dumps, records)))
    data = sink.getvalue() if kind == "parquet" else buffer.getvalue().encode()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def shown(data, style="chatml"):
    return data.example(load_tokenizer(style))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet", "json.gz", "csv.gz", "parquet.gz"])
def test_every_layout_gives_the_same_example_in_every_format(load, monkeypatch, suffix):
    monkeypatch.setattr(text, "CHUNK_BYTES", 7)
    for title, record in LAYOUTS.items():
        data = load(write(f"a.{suffix}", [record] * 3))
        assert (shown(data), len(data.train)) == (SHOWN, 3) and title in data.describe(99)["layout"]
    data = load(write(f"a.{suffix}", [{"id": "1", "body": QUESTION}]), text_field="body", hold_out=False)
    assert shown(data) == f"<|im_end|>[[{QUESTION}]]"


@pytest.mark.parametrize(
    "contents",
    [
        "\ufeffsep=;\r\nPrompt;Completion\r\nHot?;Yes\r\n;\r\n",
        'My chats,,\n\nid, completion , prompt,,\n1, Yes, "Hot?",,\nid, completion , prompt,,\n',
        "messages\n\"[{'role': 'user', 'content': 'Hot?'}, {'role': 'assistant', 'content': 'Yes'}]\"",
    ],
)
def test_tables_as_spreadsheets_and_pandas_save_them(load, contents):
    Path("a.csv").write_bytes(contents.encode())
    assert load("a.csv").checksum == load(write("a.jsonl", [PAIR])).checksum


@pytest.mark.parametrize(
    "record",
    [
        {"system": "S", "history": [["A", "B"]], "instruction": "C", "input": "", "output": 4},
        {"system": "S", "messages": chat("User: A", "model: B", "user: C", {"role": "gpt", "content": 4})},
        {
            "messages": chat(
                "system: S",
                "user: A",
                "assistant: B",
                "user: C",
                {"role": "assistant", "content": [{"type": "text", "text": "4"}]},
            )
        },
    ],
)
def test_system_turns_and_histories(load, record):
    expected = {"messages": chat("system: S", "user: A", "assistant: B", "user: C", "assistant: 4")}
    assert load(write("a.jsonl", [record])).checksum == load(write("b.jsonl", [expected])).checksum


def test_a_prompt_of_messages_is_not_trained_unless_everything_is(load):
    write("a.jsonl", [{"prompt": chat("user: A", "assistant: B", "user: C"), "completion": chat("assistant: D")}])
    assert shown(load("a.jsonl")).count("[[") == 1 and "[[D<|im_end|>]]" in shown(load("a.jsonl"))
    assert shown(load("a.jsonl", train_on_everything=True)).startswith("<|im_start|>[[user\nA")


def test_tool_calls_in_each_dialect(load):
    call = {"name": "heat", "arguments": {"to": 9}}
    dialects = [
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]},
        {"role": "assistant", "function_call": call},
        {"from": "function_call", "value": json.dumps(call)},
    ]
    for message in dialects:
        write("a.jsonl", [{"messages": chat("user: Go", message, "observation: 9", "gpt: Done")}])
        assert '[[<tool_call>heat{"to": 9}</tool_call><|im_end|>]]' in shown(load("a.jsonl", "qwen"), "qwen")
    data = load("a.jsonl")
    assert shown(data).count("[[") == 1 and "left out of 1 answers" in data.describe(99)["tool calls"]


def test_with_no_template_a_completion_follows_its_prompt(load):
    write("a.jsonl", [PAIR])
    assert shown(load("a.jsonl", "base"), "base") == "<s>Hot?[[Yes</s>]]"
    assert shown(load("a.jsonl", chat_template="none")) == "Hot?[[Yes<|im_end|>]]"
    with pytest.raises(ValueError, match=r"^base: it has no chat template"):
        load(write("b.jsonl", [LAYOUTS["Alpaca"]]), "base", skip_bad_records=True)


def test_text_wins_over_other_layouts_and_says_so(load):
    write("a.jsonl", [LAYOUTS["Alpaca"] | {"text": "Some text"}] * 3)
    assert "--layout alpaca" in load("a.jsonl").describe(9)["layout"]
    assert shown(load("a.jsonl", layout="alpaca")) == SHOWN


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": "A"}, "an example needs messages, .* has prompt"),
        ({"prompt": "A", "completion": " "}, "no answer to train on"),
        ({"prompt": {}, "completion": "B"}, '"prompt" must be a string'),
        ({"prompt": "\ud83d", "completion": "B"}, "half of a Unicode character"),
        ({"instruction": None, "input": "A", "output": "B"}, "has input, output"),
        ({"instruction": "", "output": "B"}, '"instruction" is empty'),
        ({"messages": []}, "is empty"),
        ({"messages": "Hi"}, "must be a list"),
        ({"messages": ["Hi"]}, "message 1: must be an object"),
        ({"messages": chat("user: A", "robot: B")}, "message 2: its role must be"),
        ({"messages": chat("user: A")}, "no answer to train on"),
        ({"messages": [{"role": "user"}]}, "no content"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, 'type "image"'),
        ({"messages": [{"role": "assistant", "tool_calls": [3]}]}, "must name its function"),
        (7, "must be a JSON object"),
    ],
)
def test_a_bad_record_is_named_or_skipped(load, record, cause):
    for name, line in (("a.jsonl", 2), ("a.json", 6)):
        with pytest.raises(ValueError, match=f"(?s)^{name}, line {line}: .*{cause}.*--skip-bad-records"):
            load(write(name, [PAIR, record, PAIR, record]))
        data = load(name, skip_bad_records=True)
        assert len(data.train) == 2 and data.describe(99)["bad records"].startswith(f"2 skipped; the first is {name}")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", b'prompt,completion\n"A\nB",C\nD,E,F\n', "a.csv, line 4: 3 cells under 2 columns"),
        ("a.csv", b'prompt,completion\nA,B\n"C,D\nE,F\n', "a.csv, line 3: badly quoted"),
        ("a.csv", b"text,text\nA,B\n", 'two columns are named "text"'),
        ("a.csv", b"id;body\n1;A\n", r"it has id, body\); choose one with --text-field"),
        ("a.json", b'[{"text": "A"},\n{"text": "B"}', "a.json, line 2: truncated"),
        ("a.json", b'[{"text": "A"},\n\n{"text": B}]', "a.json, line 3: not JSON"),
        ("a.json", b"[]", "the corpus is empty"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "A"}', mtime=0)[:-9], "a.jsonl.gz: truncated"),
        ("a.parquet", b"PAR1 cut", "a.parquet: truncated, or not a Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_name(load, name, contents, message):
    pytest.importorskip("pyarrow")
    Path(name).write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        load(name)


def test_parquet_without_its_extra_gives_the_install_command(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("a.parquet").write_bytes(b"PAR1")
    with pytest.raises(ImportError, match=r"a\.parquet.*\[parquet\]"):
        load("a.parquet")


@pytest.mark.parametrize("name", ["a.json", "a.csv.gz"])
def test_records_are_streamed(load, monkeypatch, name):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1 << 14)
    write(name, [{"text": "x" * 4000}] * 1000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in records_in(Path(name), DataOptions())) == 1000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("record", [PAIR, {"text": "The kettle is on."}])
def test_a_folder_gives_its_data_and_lists_the_rest(load, record):
    for name in ("train.json", "train.parquet", "t.jsonl.gz"):
        write(f"set/{name}", [record] * 9)
    Path("set/README.md").write_text("About")
    Path("set/dataset_info.json").write_text('{\n"size": 3}')
    Path("set/load.py").write_text("import json")
    data = load("set")
    rows = data.describe(99)
    assert rows["read"] == ", ".join(str(Path("set", each)) for each in ("t.jsonl.gz", "train.json", "train.parquet"))
    assert all(each in rows["passed over"] for each in ("README.md", "dataset_info.json", "load.py"))
    assert data.checksum == load(write("all.jsonl", [record] * 27)).checksum


@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "valid.jsonl", "test.jsonl"),
        ("data/train-00000-of-00001.csv", "data/validation-00000-of-00001.csv", "data/test-00000-of-00001.csv"),
        ("train/0.json", "dev/0.json", "test/0.json"),
        ("chats.jsonl", "eval.jsonl", "test.jsonl"),
    ],
)
def test_splits_stay_apart(load, names):
    files = [write(f"set/{name}", [PAIR] * count) for name, count in zip(names, (5, 2, 3), strict=True)]
    for data in (load("set"), load(files)):
        assert (len(data.train), len(data.val)) == (5, 2) and "(the test split)" in data.describe(99)["passed over"]
    data = load("set", val_data=files[2])
    assert (len(data.train), len(data.val)) == (5, 3) and Path(names[1]).name in data.describe(99)["passed over"]
    assert len(load(files[2]).train) == 3


def test_text_has_splits_too(load):
    Path("set").mkdir()
    for name, count in (("train", 5), ("valid", 2), ("test", 3), ("more", 1)):
        Path("set", f"{name}.txt").write_text("x" * count)
    data = load("set")
    assert (data.train.tokens, data.val.tokens) == (8, 3)


def test_a_word_in_a_name_is_not_always_a_split(load):
    Path("notes").mkdir()
    for name in ("training.md", "test.md", "kettles.md"):
        Path("notes", name).write_text("The kettle is on.")
    assert "passed over" not in load("notes").describe(9)
    write_records(Path("set/dev_chats.jsonl"), [PAIR])
    write_records(Path("set/sales_chats.jsonl"), [PAIR])
    assert len(load("set").train) == 2


def test_text_and_examples_do_not_mix(load):
    with pytest.raises(ValueError, match=r"a\.jsonl holds examples but b\.jsonl holds text"):
        load([write("a.jsonl", [PAIR]), write("b.jsonl", [{"text": "A"}])])
