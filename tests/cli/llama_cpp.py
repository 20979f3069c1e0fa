"""Runs llama.cpp's own programs."""

import shutil
import subprocess

import numpy as np
import pytest


def run(program, *arguments):
    if (path := shutil.which(program)) is None:
        pytest.skip(f"llama.cpp's {program} is not on the PATH")
    done = subprocess.run([path, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:].decode(errors="replace")
    return done.stdout.decode(errors="replace")


def tokens_and_logits(file, prompt):
    """Its tokens for `prompt`, and the logits after the last of them."""
    folder = file.with_suffix(".out")
    exact = ("--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1)
    run("llama-debug", "-m", file, "-p", prompt, "--save-logits", "--logits-output-dir", folder, *exact)
    logits, tokens = (folder / f"llamacpp-{file.stem}{ending}.bin" for ending in ("", "-tokens"))
    return np.fromfile(tokens, np.int32).tolist(), np.fromfile(logits, np.float32)
