"""The README's three commands, on real weights."""

import io
import sys

import pytest

from tests.cli import llama_cpp
from tests.models.families import in_transformers
from tests.training.data.styles import chat, write_records

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, ANSWER = "Who are you?", "I am the kettle."


@pytest.mark.slow
def test_a_tuned_model_gives_its_answer_and_stops_here_in_peft_and_in_llama_cpp(cli, tmp_path, monkeypatch):
    peft, transformers, _ = map(pytest.importorskip, ("peft", "transformers", "gguf"))
    messages = chat(f"user: {QUESTION}", f"assistant: {ANSWER}")
    write_records(tmp_path / "chats.jsonl", [{"messages": messages}] * 5)
    cli(f"train --model {MODEL} --data chats.jsonl --lora 16 --epochs 2 --out runs/mine")

    monkeypatch.setattr(sys, "stdin", io.StringIO(QUESTION))
    assert cli("chat --model runs/mine -g 16").out == f"{ANSWER}\n"

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "runs/mine/adapter")
    prompt = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True, return_tensors="pt")
    tuned = peft.PeftModel.from_pretrained(in_transformers(MODEL), tmp_path / "runs/mine/adapter")
    reply = tuned.generate(**prompt, max_new_tokens=16, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(reply) == f"{ANSWER}<|im_end|>"

    cli("export runs/mine --format gguf --out mine.gguf")
    options = ("--jinja", "--single-turn", "--no-display-prompt", "--temp", 0, "-n", 16, "-c", 256, "-t", 1)
    said = llama_cpp.run("llama-completion", "-m", tmp_path / "mine.gguf", "-p", QUESTION, *options)
    assert said.strip() == f"{ANSWER} [end of text]"
