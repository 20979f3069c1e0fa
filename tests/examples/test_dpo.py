import json
import math

import pytest

from tests.examples.test_trainers import EXAMPLES, example
from tests.training.chats import write_chat_model


@pytest.mark.slow
def test_dpo_moves_every_pair_toward_its_chosen_answer(tmp_path, capsys):
    pairs = [{"prompt": f"{n}?", "chosen": "very hot", "rejected": "Scene"} for n in range(8)]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(each) + "\n" for each in pairs))
    flags = f"--model {write_chat_model(tmp_path / 'chat')} --epochs 5 --learning-rate 0.01 --out {tmp_path}/run"
    history = example("dpo")["main"]([str(tmp_path / "pairs.jsonl"), *flags.split()]).history
    # At the start the model is its own reference.
    assert history[0].train_loss == pytest.approx(math.log(2), abs=1e-5)
    assert history[-1].train_loss < 0.3 and "8 of 8 pairs" in capsys.readouterr().out
    assert (tmp_path / "run/adapter/adapter_model.safetensors").exists()
    assert len((EXAMPLES / "dpo.py").read_text().splitlines()) < 100
