"""Direct preference optimisation (Rafailov et al., 2023) of a chat model, with `wgtensor.training`.

    python examples/dpo.py preferences.jsonl --out runs/dpo
    wgtensor chat --model runs/dpo

Each line of the file is {"prompt": "...", "chosen": "...", "rejected": "..."}.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import models, training

IGNORED = -100


def encode(chat, prompt, answer):
    """A row of inputs and of targets, in which only the answer counts. It is padded, so that few shapes occur."""
    ids, trained = chat.encode([{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}])
    targets = np.where(trained, ids, IGNORED)[1:]
    padding = (0, -len(targets) % 32)
    return np.pad(ids[:-1], padding)[None], np.pad(targets, padding, constant_values=IGNORED)[None]


def preference(model, pair):
    """The log of how much likelier the model finds the chosen answer than the rejected one."""
    return model.loss(*pair["rejected"], reduction="sum") - model.loss(*pair["chosen"], reduction="sum")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="float32", help="or bfloat16, float16, int8 or nf4")
    parser.add_argument("--beta", type=float, default=0.1, help="higher keeps the model closer to where it began")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--out")
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wgtensor.training").setLevel(logging.INFO)

    model = models.from_pretrained(args.model, weights=args.weights)
    chat = training.ChatFormat(training.load_tokenizer(args.model))
    records = [json.loads(line) for line in args.data.read_bytes().splitlines() if line.strip()]
    pairs = [{side: encode(chat, each["prompt"], each[side]) for side in ("chosen", "rejected")} for each in records]
    # The reference is the model as it is now. Scoring each pair once saves holding a second model.
    with wg.no_grad():
        for pair in pairs:
            pair["reference"] = preference(model, pair).numpy()

    def loss(model, pair):
        margin = preference(model, pair) - pair["reference"]
        return F.softplus(-args.beta * margin)

    models.add_lora(model, rank=16)
    result = training.train(
        model,
        [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))],
        loss=loss,
        epochs=args.epochs,
        accumulate=4,
        learning_rate=args.learning_rate,
        clip=1.0,
        out=args.out,
    )
    with wg.no_grad():
        won = sum(preference(model, pair).item() > pair["reference"] for pair in pairs)
    print(f"after {result.steps} steps, {won} of {len(pairs)} pairs have moved toward the chosen answer")
    return result


if __name__ == "__main__":
    main()
