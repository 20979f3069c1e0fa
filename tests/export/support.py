import json

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.cli.support import small_config
from wgtensor import nn, optim
from wgtensor.models import GPT2

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
Y = X[:, :1] * 2 - X[:, 1:2] ** 2


def trainer():
    """A model, its optimiser and their step, which are the same at every call."""
    wg.random.seed(3)
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.25), nn.Linear(8, 1))
    optimizer = optim.AdamW(model.parameters(), lr=0.05)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def byte_model(folder):
    wg.random.seed(5)
    model = GPT2(small_config(256, None))
    model.save_pretrained(folder)
    return model


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def contents_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
