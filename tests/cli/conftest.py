from types import SimpleNamespace

import pytest

import wgtensor as wg
from tests.cli.support import SMALL_RUN, small_config
from tests.training.support import TEXT, write_tokens
from wgtensor.cli import main
from wgtensor.models import GPT2


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in `tmp_path`, checks its exit status, and gives its `.out` and `.err`."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more, status=0):
        capsys.readouterr()
        found = main([*words.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def train(cli, tmp_path):
    """As `cli`, for training the smallest model on `text.txt`, with no validation or samples unless asked for."""
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    return lambda words="", status=0: cli(f"{SMALL_RUN} {words}", status=status)


@pytest.fixture
def pretrained(tmp_path):
    """A GPT-2 with the smallest model's shape, saved in `base`."""
    wg.random.seed(5)
    model = GPT2(small_config(256, None))
    model.save_pretrained(tmp_path / "base")
    write_tokens(tmp_path / "tokens.bin", list(TEXT.encode()))
    return model
