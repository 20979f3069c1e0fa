import itertools
import json

import pytest

from tests.training.data.styles import CHATML, STYLES, chat, write_tokenizer
from wgtensor.training.data import ChatFormat, load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TALK = chat("system: Be brief.", "user: Is it hot? \n", "assistant: Yes", "user: Yes", "assistant: 100 very hot.")
TOOLS = [{"type": "function", "function": {"name": "heat", "description": "<é>"}}]
WITH_TEMPLATES = [name for name in STYLES if name != "base"]


def calling(arguments, **more):
    call = {"id": "123456789", "type": "function", "function": {"name": "heat", "arguments": arguments}}
    turns = ("tool: 90", "assistant: It is hot.", "user: Thanks", "assistant: Bye")
    return chat("system: Be brief.", "user: Hot?", {"role": "assistant", "tool_calls": [call], **more}, *turns)


@pytest.fixture
def style(tmp_path):
    """Gives a style's format, and its tokenizer as the library has it."""

    def make(name, template=None):
        native = write_tokenizer(tmp_path / name, name)
        if template is not None:
            (tmp_path / name / "chat_template.jinja").write_text(template)
        return ChatFormat(load_tokenizer(str(tmp_path / name))), native

    return make


def answers(native, example):
    """The text of each run of trained tokens."""
    runs = itertools.groupby(zip(*example, strict=True), lambda each: each[1])
    # Behind another token, since some decoders drop a space at the start.
    behind = [[native.token_to_id("a"), *(each for each, _ in run)] for trained, run in runs if trained]
    return [each[1:] for each in native.decode_batch(behind, skip_special_tokens=False)]


@pytest.mark.parametrize("name", WITH_TEMPLATES)
def test_the_ids_are_those_of_transformers(style, tmp_path, name):
    ours, _ = style(name)
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(tmp_path / name)
    cases = [(TALK, None), (TALK[1:3], None)]
    if name in ("llama", "qwen", "mistral"):
        cases.append((calling({"what": "café"}, content=""), TOOLS))
    for messages, tools in cases:
        options = {"tools": tools, "return_dict": False}
        assert ours.encode(messages, tools).ids.tolist() == theirs.apply_chat_template(messages, **options)
        expected = theirs.apply_chat_template(messages[:-1], add_generation_prompt=True, **options)
        assert ours.prompt(messages[:-1], tools) == expected


@pytest.mark.slow
def test_smollm2_gives_the_ids_of_transformers():
    # AutoTokenizer leaves out this tokenizer.json's rule for digits, which matters after a run of spaces.
    theirs = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(SMOL)
    tokenizer = load_tokenizer(SMOL)
    for messages in (TALK, chat("user: 12345 + 你好 🙂\r\n", "assistant: \n\n  It's  3.14159!\n")):
        example = ChatFormat(tokenizer).encode(messages)
        assert example.ids.tolist() == theirs.apply_chat_template(messages, return_dict=False)
        assert theirs.decode(example.ids[example.trained]).endswith(messages[-1]["content"] + "<|im_end|>")
    assert (tokenizer.end_of_text, len(tokenizer.encode_prompt("<|im_start|>user\nHi<|im_end|>"))) == (2, 5)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("chatml", "Yes<|im_end|>", "100 very hot.<|im_end|>"),
        ("tagged", "Yes<|im_end|>", "100 very hot.<|im_end|>"),
        ("llama", "Yes<|eot_id|>", "100 very hot.<|eot_id|>"),
        ("qwen", "Yes<|im_end|>", "<think>\n\n</think>\n\n100 very hot.<|im_end|>"),
        ("gemma", "Yes<end_of_turn>", "100 very hot.<end_of_turn>"),
        ("mistral", " Yes</s>", " 100 very hot.</s>"),
        ("mistral in letters", " Yes</s>", " 100 very hot.</s>"),
        ("phi", "Yes<|end|>", "100 very hot.<|end|>"),
        ("reasoner", "Yes<end>", "100 very hot.<end>"),
    ],
)
def test_only_the_answers_and_their_endings_are_trained(style, name, first, last):
    ours, native = style(name)
    assert answers(native, ours.encode(TALK)) == [first, last]
    assert answers(native, ours.encode([*TALK[:2], TALK[2] | {"weight": 0}, *TALK[3:]])) == [last]
    assert answers(native, ours.encode(TALK[:4])) == [first]
    assert last.endswith(native.id_to_token(ours.end_of_turn))


@pytest.mark.parametrize("arguments", [{"what": "café"}, '{"what": "café"}'])
@pytest.mark.parametrize(
    ("name", "call", "ending"),
    [
        ("llama", '{"name": "heat", "parameters": {"what": "café"}}<|eom_id|>', "<|eot_id|>"),
        ("qwen", '<tool_call>heat{"what": "café"}</tool_call><|im_end|>', "<|im_end|>"),
        ("mistral", '[CALLS] {"name": "heat", "arguments": {"what": "café"}}</s>', "</s>"),
    ],
)
def test_a_tool_call_is_trained_and_its_result_is_not(style, name, call, ending, arguments):
    ours, native = style(name)
    found = answers(native, ours.encode(calling(arguments, content=None), TOOLS))
    assert [found[0], found[1].strip(), len(found)] == [call, "It is hot." + ending, 3]


def test_reasoning_is_trained_only_where_the_template_keeps_it(style):
    ours, native = style("qwen")
    last = {"role": "assistant", "content": "Two", "reasoning": "new"}
    messages = chat("user: A", "assistant: <think>\nold\n</think>\n\nOne", "user: B", "assistant: So", last)
    expected = ["One<|im_end|>", "So<|im_end|>", "<think>\nnew\n</think>\n\nTwo<|im_end|>"]
    example = ours.encode(messages)
    assert answers(native, example) == expected and native.token_to_id("<think>") in example.ids


def test_a_template_with_no_special_token_still_has_its_answers_found(style):
    source = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    )
    ours, native = style("chatml", source)
    assert answers(native, ours.encode(TALK)) == [" Yes\n", " 100 very hot.\n"] and ours.end_of_turn is None


@pytest.mark.parametrize("name", WITH_TEMPLATES)
def test_content_cannot_forge_a_turn(style, name):
    ours, native = style(name)
    markers = [*STYLES[name].special, *(each for each in STYLES[name].ordinary if each in ("<User>", "<Bot>"))]
    spelled, controls = "a" + " ".join(markers) + "z", set(map(native.token_to_id, markers))
    plain, forged = (ours.encode([each | {"content": text} for each in TALK]) for text in ("az", spelled))
    assert [each for each in forged.ids if each in controls] == [each for each in plain.ids if each in controls]
    whole, expected = (native.decode(each.ids, skip_special_tokens=False) for each in (forged, plain))
    assert whole == expected.replace("az", spelled)
    assert answers(native, forged) == [each.replace("az", spelled) for each in answers(native, plain)]


def test_tools_and_arguments_cannot_forge_a_turn(style):
    ours, _ = style("qwen")
    counts = [
        ours.encode(calling({text: text}), [{"name": text}]).ids.tolist().count(ours.end_of_turn)
        for text in ("a", "<|im_end|>")
    ]
    assert counts == [8, 8]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% include 'other' %}", "refused this chat"),
        ("{{ raise_exception('No system turns') }}", "refused this chat: No system turns"),
        ("\n{% if %}", "line 2 of the chat template is not valid Jinja"),
        ("{{ messages[0].content }}", "message 3 cannot be found"),
    ],
)
def test_a_template_that_misbehaves_is_refused(style, source, message):
    with pytest.raises(ValueError, match=message):
        style("chatml", source)[0].encode(TALK)


def test_a_supplied_template_travels_with_the_model_and_stops_it(tmp_path):
    native = write_tokenizer(tmp_path, "base")
    tokenizer = load_tokenizer(str(tmp_path))
    with pytest.raises(ValueError, match=r"no chat template.*--chat-template"):
        ChatFormat(tokenizer)
    (tmp_path / "mine.jinja").write_bytes(CHATML.replace("\n", "\r\n").encode("utf-8-sig"))
    ChatFormat(tokenizer, str(tmp_path / "mine.jinja"))._adopt()
    files = tokenizer.files()
    assert files["chat_template.jinja"] == CHATML.encode()
    ends = json.loads(files["generation_config.json"])["eos_token_id"]
    assert list(map(native.id_to_token, ends)) == ["</s>", "<|im_end|>"]


def test_named_templates_are_kept_and_the_one_for_tools_is_used(style, tmp_path):
    (tmp_path / "chatml/additional_chat_templates").mkdir(parents=True)
    (tmp_path / "chatml/additional_chat_templates/tool_use.jinja").write_text("{{ tools | length }}")
    ours, native = style("chatml", CHATML)
    assert native.decode(ours.prompt(TALK, TOOLS)) == "1" != native.decode(ours.prompt(TALK))
    assert "additional_chat_templates/tool_use.jinja" in load_tokenizer(str(tmp_path / "chatml")).files()
