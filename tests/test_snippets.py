"""Every page's Python runs from top to bottom, and prints what its comments say."""

import re
import sys
from types import ModuleType

import pytest

import wgtensor as wg
from tests.models.test_pretrained import GPT2, SMOLLM2, downloaded
from tests.test_docs import PAGES, ROOT
from tests.training.data.styles import chat, write_records
from wgtensor import models, training


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(program, monkeypatch):
    module = ModuleType("snippet")
    monkeypatch.setitem(sys.modules, "snippet", module)
    wg.random.seed(0)
    exec(program, vars(module))


def a_book_run(folder):
    pytest.importorskip("transformers")
    training.train("tiny", out="runs/book", width=8, batch_size=1, seq_len=512, steps=1, val_every=0, sample_every=0)


def chats(folder):
    downloaded(SMOLLM2)
    write_records(folder / "chats.jsonl", [{"messages": chat("user: Who are you?", "assistant: The kettle.")}] * 9)


def an_adapter(folder):
    pytest.importorskip("peft")
    downloaded(SMOLLM2)
    model = models.from_pretrained(SMOLLM2)
    models.add_lora(model, rank=1)
    models.save_adapter(model, "runs/mine/adapter")


#: What a page's earlier commands would have left.
NEEDS = {
    "README": a_book_run,
    "command-line": a_book_run,
    "chat": an_adapter,
    "data": chats,
    "models": lambda folder: downloaded(GPT2),
}
# The reference's examples run as doctests, and the op that the other page adds would need its files.
RUN = [page for page in PAGES if snippets(page) and page.stem not in ("reference", "adding-an-op")]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem != "quickstart")) for page in RUN],
)
def test_a_page_runs(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path))
    if page.stem in NEEDS:
        NEEDS[page.stem](tmp_path)
    program = "\n".join(snippets(page))
    run(program, monkeypatch)
    printed = iter(capsys.readouterr().out.splitlines())
    assert [line for line in re.findall(r"^print\(.*  # (.+)", program, re.MULTILINE) if line not in printed] == []


def test_the_readme_trainer_learns(capsys, monkeypatch):
    (trainer,) = [each for each in snippets(ROOT / "README.md") if "wg.capture" in each]
    run(trainer, monkeypatch)
    loss, accuracy = map(float, capsys.readouterr().out.split())
    assert loss < 0.1
    assert accuracy > 0.95
