import io
import json
import sys

import pytest

import wgtensor as wg
from tests.training.data.styles import CHATML, chat, write_records, write_tokenizer
from wgtensor.models import GPT2, GPT2Config, add_lora, from_pretrained, save_adapter
from wgtensor.models._generation import Session
from wgtensor.training.data import ChatFormat, load_tokenizer


@pytest.fixture
def native(tmp_path):
    """The tokenizer of a model with random weights in `model`, whose template ends a turn with no end-of-text token."""
    native = write_tokenizer(tmp_path / "model", "gemma")
    wg.random.seed(1)
    shape = {"n_positions": 128, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    GPT2(GPT2Config(vocab_size=native.get_vocab_size(), eos_token_id=None, **shape)).save_pretrained(tmp_path / "model")
    return native


@pytest.fixture
def talk(cli, native, monkeypatch):
    def run(lines, *flags, model="model", status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
        return cli(f"chat --model {model}", *flags, status=status)

    return run


@pytest.fixture
def script(native, monkeypatch):
    """Has the model give these replies, in which ! stands for Ctrl-C, and collects its prompts and options."""

    def use(*replies):
        calls, waiting = [], iter(replies)

        def stream(self, ids, count, **options):
            calls.append((native.decode(ids, skip_special_tokens=False), options))
            for token in native.encode(next(waiting), add_special_tokens=False).ids[:count]:
                if token == native.token_to_id("!"):
                    raise KeyboardInterrupt
                yield token

        monkeypatch.setattr(Session, "stream", stream)
        return calls

    return use


def test_replies_are_the_models_own_and_the_cache_is_kept(talk, native, monkeypatch):
    reused, stream = [], Session.stream

    def watched(self, ids, *arguments, **options):
        yield from stream(self, ids, *arguments, **options)
        reused.append(self.reused)

    monkeypatch.setattr(Session, "stream", watched)
    out = talk("\ufeffHi\r\n\nHot?", "-g", 4, "--system", "Be brief").out
    model, ours = from_pretrained("model"), ChatFormat(load_tokenizer("model"))
    messages, expected, prompts = chat("system: Be brief"), "", []
    for line in ("Hi", "Hot?"):
        prompts.append(ours.prompt(messages := [*messages, *chat(f"user: {line}")]))
        reply = native.decode(model.generate(prompts[-1], 4).tolist()[-4:], skip_special_tokens=False)
        messages, expected = [*messages, *chat(f"assistant: {reply}")], f"{expected}{reply}\n"
    assert out == expected and reused[0] == 0 and reused[1] >= len(prompts[0])


def test_a_reply_ends_at_any_stop_token_or_at_ctrl_c(talk, script):
    calls = script("One<end_of_turn>no", "Two<eos>no", "Th!ree", "Four and more")
    result = talk("a\nb\nc\nd\n", "-g", 8)
    assert result.out.splitlines()[:3] == ["One", "Two", "Th"] and "model\nTh<end_of_turn>" in calls[3][0]
    assert "interrupted" in result.err and result.err.count("cut off after 8 tokens") == 1


def test_a_reply_cannot_steer_the_terminal(talk, monkeypatch):
    monkeypatch.setattr("wgtensor.training.conversation.Conversation.reply", lambda *_, **__: ["\x1b", "]0;x\a\r\x9b"])
    assert talk("a\n").out == "\\x1b]0;x\\x07\\r\\x9b\n"


def test_a_full_context_forgets_the_earliest_turns_but_not_the_system_prompt(talk, script):
    calls = script(*["Yes<end_of_turn>"] * 4)
    assert "forgot" in talk("".join(f"{n}{'x' * 20}\n" for n in range(4)), "--system", "S").err
    assert "0x" not in calls[3][0] and "3x" in calls[3][0] and "user\nS\n" in calls[3][0]
    assert "the model takes 128" in talk("x" * 200, status=1).err


def test_sampling_follows_the_models_settings_unless_flags_say_otherwise(talk, script, tmp_path):
    calls = script(*["<eos>"] * 3)
    talk("a")
    (tmp_path / "model/generation_config.json").write_text(
        json.dumps({"do_sample": True, "temperature": 0.6, "top_k": 5})
    )
    talk("a")
    talk("a", "--greedy")
    assert [(options["temperature"], options.get("top_k")) for _, options in calls] == [(0, None), (0.6, 5), (0, 5)]


def test_a_terminal_has_commands_and_survives_ctrl_c_and_a_long_message(cli, script, monkeypatch):
    calls, typed = script("<eos>", "<eos>"), iter(["a\\", "b", KeyboardInterrupt, "x" * 200, "/clear", "c", "/exit"])

    def type_next(prompt):
        if (line := next(typed)) is KeyboardInterrupt:
            raise line
        return line

    monkeypatch.setattr("builtins.input", type_next)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert "the model takes 128" in cli("chat --model model").err
    assert "user\na\nb<" in calls[0][0] and calls[1][0].count("user") == 1


def test_an_adapter_folder_speaks_as_its_merged_model(talk, cli):
    model = from_pretrained("model")
    add_lora(model, 2)
    with wg.no_grad():
        for each in filter(lambda each: each.requires_grad, model.parameters()):
            each[...] = wg.random.normal(size=each.shape)
    save_adapter(model, "adapter")
    model.save_pretrained("merged")
    assert (
        talk("Hi", "-g", 4, model="adapter").out == talk("Hi", "-g", 4, model="merged").out != talk("Hi", "-g", 4).out
    )
    texts = [cli(f"generate Hi -g 3 --greedy --model {each}").out for each in ("adapter --weights float16", "merged")]
    assert texts[0] == texts[1]


def test_a_model_with_no_template_is_told_how_to_get_one(cli, pretrained):
    assert "--chat-template" in cli("chat --model base", status=1).err


@pytest.mark.parametrize("template", ["mine.jinja", "none"])
def test_a_run_keeps_the_template_that_it_was_given(cli, native, tmp_path, template):
    (tmp_path / "mine.jinja").write_text(
        CHATML.replace("<|im_start|>", "<start_of_turn>").replace("<|im_end|>", "<bos>")
    )
    write_records(tmp_path / "a.jsonl", [{"prompt": "Hot?", "completion": "Yes"}])
    shown = cli(f"train --model model --data a.jsonl --chat-template {template} --show-example --out run").out
    assert ("Hot?[[Yes<eos>]]" if template == "none" else "assistant\n[[Yes<bos>]]") in shown
    (tmp_path / "mine.jinja").unlink()
    assert "tokenizing" not in cli("train --out run --resume --steps 2").out
    assert (native.token_to_id("<bos>") in from_pretrained("run").stop_tokens) == (template != "none")
