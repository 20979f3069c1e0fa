"""Both pages, driven in Chromium as a visitor would."""

import sys

import numpy as np
import pytest

import wgtensor as wg
from tests.examples.test_trainers import TEXT, example, numbers
from tests.export.support import byte_model
from wgtensor.cli import main
from wgtensor.export._byte_model import training_step
from wgtensor.models import from_pretrained
from wgtensor.training.data.tokenizers import ByteTokenizer

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>&amp;<script>é"
LOSS = r"loss ([\d.]+)"


def status_after(page, action):
    """The status line, once the work that `action` starts has ended."""
    action()
    page.wait_for_function("!document.getElementById('status').textContent.endsWith('…')")
    return page.text_content("#status")


def visit(page, address):
    return status_after(page, lambda: page.goto(address))


def press(page, button, **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", str(value))
    return status_after(page, lambda: page.click(f"#{button}"))


@pytest.fixture
def regression(tmp_path):
    example("linear_regression")["main"](["--export", str(tmp_path)])


def test_regression_in_the_browser_equals_python(page, site, regression, capsys):
    example("linear_regression")["main"]([])
    printed = capsys.readouterr().out
    assert visit(page, site).startswith("Ready")
    for _ in range(2):
        assert press(page, "train") == "Trained for 50 epochs."
        np.testing.assert_allclose(numbers(LOSS, page.text_content("#log")), numbers(LOSS, printed), rtol=0, atol=1e-4)
        assert len(page.get_attribute("#curve polyline", "points").split()) == 50
        for name in "Wb":
            shown = numbers(r"\[(.*)]", page.text_content(f"#{name}"))
            np.testing.assert_allclose(shown, numbers(rf"learned {name} = \[(.*)]", printed), atol=1e-4)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("delete Navigator.prototype.gpu", "This browser does not support WebGPU"),
        ("GPU.prototype.requestAdapter = async () => null", "WebGPU is not available: the browser offers no GPU"),
    ],
)
def test_a_browser_without_webgpu_is_told_so(page, site, regression, script, message):
    page.add_init_script(script)
    assert visit(page, site).startswith(message)
    assert page.is_visible("#status") and page.is_disabled("#train")


def test_a_page_opened_from_disk_says_how_to_serve_it(page, regression, tmp_path):
    assert "python -m http.server" in visit(page, (tmp_path / "index.html").as_uri())


def greedy(model, prompt, count):
    ids = list(prompt.encode() or b"\n")
    return bytes(model.generate(ids, count).tolist()[len(ids) :]).decode(errors="replace")


def page_batch(text, step, rows, length):
    starts = (np.arange(step * rows, (step + 1) * rows) * ((5**0.5 - 1) / 2) % 1 * len(text)).astype(int)
    windows = np.frombuffer(text, np.uint8).take(starts[:, None] + np.arange(length + 1), mode="wrap")
    return windows[:, :-1].astype(np.int32), windows[:, 1:].astype(np.int32)


@pytest.fixture
def markup_model(tmp_path):
    """A model that writes HTML, exported to `site` from a folder whose name is HTML too."""
    model, run = byte_model(tmp_path / HOSTILE), tmp_path / HOSTILE
    step = wg.capture(training_step(model, 0.02))
    for number in range(60):
        step(*page_batch(b"<hr>" * 8, number, 4, 16))
    model.save_pretrained(run)
    assert main(["export", str(run), "--out", str(tmp_path / "site"), "-b", "4", "-l", "0.01"]) == 0
    return from_pretrained(run)


# One visit covers it all, because the software adapter is slow to compile the page's kernels.
@pytest.mark.skipif(sys.platform == "win32", reason="a folder cannot have such a name")
def test_a_byte_model_keeps_text_as_text_trains_and_returns_to_python(page, site, tmp_path, markup_model):
    model = markup_model
    assert visit(page, f"{site}/site/").startswith("Ready")

    elements = page.locator("*").count()
    press(page, "generate", prompt=HOSTILE + "<hr>" * 4, count=12, temperature=0)
    assert page.text_content("#name") == HOSTILE and page.title().startswith(HOSTILE)
    assert page.text_content("#echo") == HOSTILE + "<hr>" * 4
    assert "<hr>" in page.text_content("#output")
    assert page.locator("*").count() == elements

    assert press(page, "train") == "Paste some text to train on first."
    for _ in range(2):
        assert press(page, "train", text=TEXT, steps=10).startswith("Trained for 10 steps")
    step = wg.capture(training_step(model, 0.01))
    losses = [[step(*page_batch(TEXT.encode(), n, 4, 16)).item()] for n in range(20)]
    np.testing.assert_allclose(numbers(LOSS, page.text_content("#log")), losses, rtol=0, atol=1e-4)

    for button in ("#download", "#download-config", "#download-tokenizer", "#download-tokenizer-config"):
        with page.expect_download() as download:
            page.click(button)
        download.value.save_as(tmp_path / "trained" / download.value.suggested_filename)
    for name, contents in ByteTokenizer().files().items():
        assert (tmp_path / "trained" / name).read_bytes() == contents
    trained, batch = from_pretrained(tmp_path / "trained"), page_batch(TEXT.encode(), 20, 4, 16)
    assert trained.loss(*batch).item() == pytest.approx(model.loss(*batch).item(), abs=1e-4)

    # The text outgrows the context, and one prompt does from the start.
    for prompt in ("the c", "", "the naïve rat sat on the m"):
        assert press(page, "generate", prompt=prompt, count=30, temperature=0).startswith("Generated 30 bytes")
        assert page.text_content("#output") == greedy(trained, prompt, 30)
    samples = {(press(page, "generate", temperature=5, count=8), page.text_content("#output"))[1] for _ in range(2)}
    assert len(samples) == 2

    page.fill("#steps", "100000")
    page.click("#train")
    assert page.text_content("#train") == "Stop" and page.is_disabled("#generate")
    assert press(page, "train").startswith("Trained for")
    assert press(page, "generate", count=-1).startswith("Bytes: ")
