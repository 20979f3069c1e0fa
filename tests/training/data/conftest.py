import pytest

from tests.training.data.styles import write_tokenizer
from wgtensor.training.data import load_data


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load_data` in `tmp_path`, with a tokenizer of that style, which is saved in a folder of that name."""
    monkeypatch.chdir(tmp_path)

    def run(paths, style="chatml", **options):
        if not (tmp_path / style).exists():
            write_tokenizer(tmp_path / style, style)
        return load_data(paths, style, cache="cache", **options)

    return run
