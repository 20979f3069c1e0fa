import os
import re
import shlex
import sys

import pytest

import wgtensor as wg
from tests.cli.support import SMALL_RUN, launch
from tests.training.support import losses
from wgtensor.cli import _parser
from wgtensor.runtime import adapters


@pytest.mark.parametrize("command", ["", "info", "tokenize", "train", "eval", "generate", "export"])
def test_help_has_examples_that_parse(cli, command):
    examples = cli(f"{command} --help").out.split("examples:")[1].replace("\\\n", "")
    lines = re.findall(r"wgtensor (.*)", examples)
    assert len(lines) >= 3
    for line in lines:
        assert callable(_parser().parse_args(shlex.split(line)).run)


def test_info(cli):
    out = cli("info").out
    adapter = wg.current_device()
    assert re.search(rf"runtime: +{adapter.runtime} \(.+\)", out)
    assert re.search(r"tensor cores: +(not )?used", out)
    assert all(word in out for word in (adapter.name, *adapter.features, "max-storage-buffer-binding-size"))


def test_no_adapter_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(adapters, "list_adapters", lambda runtime: ())
    assert "mesa-vulkan-drivers" in cli("info", status=1).err


@pytest.mark.parametrize(
    "words",
    ["fly", "train -b 0", "train -l nan", "train --steps 1.5", "train --out=", "generate --top-p 0", "train --step 1"],
)
def test_a_bad_flag_gets_a_short_message(cli, words):
    error = cli(words, status=2).err
    assert "error:" in error and len(error.splitlines()) == 2


def test_a_file_name_cannot_control_the_terminal(cli):
    assert "\\x1b[2J" in cli("tokenize", "\x1b[2J", status=1).err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = launch("info", tmp_path, stdout=writer)
    os.close(writer)
    assert (process.communicate(timeout=300)[1], process.returncode) == ("", 141)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_run_saves_when_its_reader_leaves(train, tmp_path):
    with launch(f"{SMALL_RUN} --steps 100000 --out é", tmp_path, environment={"PYTHONIOENCODING": "ascii"}) as process:
        assert any("train loss" in line for line in process.stdout)
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 141
    assert losses(tmp_path / "é") and (tmp_path / "é/model.safetensors").exists()
