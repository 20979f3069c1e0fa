"""Command lines that tests share. They keep to one shape, so that few shaders are compiled."""

import os
import subprocess
import sys
from pathlib import Path

import wgtensor
from wgtensor.models import GPT2Config

SMALL_RUN = "train --data text.txt --layers 1 --heads 2 --width 16 -b 4 -t 16 -v 0 -s 0"
FINE_TUNE = "train --model base -i tokens.bin -s 0"


def launch(words, cwd, *, program=("-m", "wgtensor"), environment=None, **options):
    """Starts a command in a process of its own."""
    path = os.pathsep.join([str(Path(wgtensor.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"PYTHONPATH": path} | (environment or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, *program, *words.split()], cwd=cwd, env=env, encoding="utf-8", **options)


def small_config(vocab_size, end_of_text):
    shape = {"n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2Config(vocab_size=vocab_size, bos_token_id=end_of_text, eos_token_id=end_of_text, **shape)
