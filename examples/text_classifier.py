"""Fine-tunes a pretrained BERT encoder to sort sentences by topic.

It is built from wgtensor's own layers, with weights from the Hugging Face hub, and needs the "hub" extra.

    python examples/text_classifier.py
"""

import argparse
import json

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH = 12
BATCH_SIZE = 6
LEARNING_RATE = 2e-4
HELD_OUT = 3
# The last few sentences of each topic are never trained on.
TOPICS = {
    "cooking": [
        "Simmer the sauce until it thickens.",
        "The bread needs another hour to rise.",
        "Chop two onions and fry them gently.",
        "This soup could use more salt.",
        "Whisk the eggs with the sugar.",
        "Roast the potatoes in a hot oven.",
        "Drain the pasta and add butter.",
        "Season the fish with lemon and pepper.",
        "Let the cake cool before slicing it.",
    ],
    "weather": [
        "Heavy rain is expected tonight.",
        "A thick fog covered the valley.",
        "It will be sunny and warm tomorrow.",
        "The storm brought strong winds.",
        "Snow fell all through the morning.",
        "Temperatures will drop below freezing.",
        "Dark clouds are gathering in the west.",
        "The forecast warns of thunder and hail.",
        "We had a dry and very hot summer.",
    ],
    "sport": [
        "She scored in the last minute.",
        "Our team lost the final on penalties.",
        "He won the race by a second.",
        "The referee stopped the match.",
        "The coach picked a new captain.",
        "They train at the stadium every day.",
        "The goalkeeper made a brilliant save.",
        "She took the gold medal in swimming.",
        "The champion was beaten in three sets.",
    ],
}
# Our name for each part, and the checkpoint's.
OUTER_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "pooler": "pooler.dense",
}
BLOCK_NAMES = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


class Bert(nn.Module):
    def __init__(self, config, dropout):
        super().__init__()
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.words = nn.Embedding(config["vocab_size"], width, config["pad_token_id"])
        self.positions = nn.Embedding(config["max_position_embeddings"], width)
        self.segments = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, eps)
        self.dropout = nn.Dropout(dropout)
        block = nn.TransformerEncoderLayer(
            width, config["num_attention_heads"], config["intermediate_size"], dropout, "gelu", eps, batch_first=True
        )
        block.dropout = nn.Identity()  # BERT drops nothing inside its MLP.
        self.encoder = nn.TransformerEncoder(block, config["num_hidden_layers"])
        self.pooler = nn.Linear(width, width)

    def forward(self, ids):
        """A vector for each sentence, made from its first token."""
        x = self.words(ids) + self.segments.weight[0] + self.positions.weight[: ids.shape[1]]
        x = self.encoder(self.dropout(self.norm(x)), src_key_padding_mask=ids == self.words.padding_idx)
        return self.dropout(wg.tanh(self.pooler(x[:, 0])))


def renamed(checkpoint, blocks):
    """The checkpoint under our names. Attention keeps its three projections in one matrix."""
    names, state = dict(OUTER_NAMES), {}
    for number in range(blocks):
        ours, theirs = f"encoder.layers.{number}", f"encoder.layer.{number}"
        names |= {f"{ours}.{a}": f"{theirs}.{b}" for a, b in BLOCK_NAMES.items()}
        for kind in ("weight", "bias"):
            parts = [checkpoint[f"{theirs}.attention.self.{each}.{kind}"] for each in ("query", "key", "value")]
            state[f"{ours}.self_attn.in_proj_{kind}"] = wg.concat(parts)
    for ours, theirs in names.items():
        for kind in ("weight", "bias"):
            if f"{theirs}.{kind}" in checkpoint:
                state[f"{ours}.{kind}"] = checkpoint[f"{theirs}.{kind}"]
    return state


def load_classifier(dropout):
    """The pretrained encoder, and a new head."""
    with open(hf_hub_download(MODEL, "config.json"), encoding="utf-8") as file:
        config = json.load(file)
    bert = Bert(config, dropout)
    bert.load_state_dict(renamed(wg.load(hf_hub_download(MODEL, "model.safetensors")), config["num_hidden_layers"]))
    return nn.Sequential(bert, nn.Linear(config["hidden_size"], len(TOPICS)))


def load_sentences(part):
    """The token ids and the labels of a slice of each topic. One length for all lets one recording serve every step."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)
    # The topics take turns, so that every batch has some of each.
    rounds = list(zip(*TOPICS.values(), strict=True))[part]
    ids = [tokenizer.encode(sentence).ids for sentences in rounds for sentence in sentences]
    return np.array(ids), np.arange(len(ids)) % len(TOPICS)


def batches(epochs):
    ids, labels = load_sentences(slice(-HELD_OUT))
    starts = range(0, len(ids), BATCH_SIZE)
    return [(ids[start : start + BATCH_SIZE], labels[start : start + BATCH_SIZE]) for start in starts] * epochs


def fine_tune(model, epochs):
    """Trains the model, and returns each step's loss."""
    optimizer = optim.AdamW(model.parameters(), lr=LEARNING_RATE)

    @wg.capture
    def step(ids, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(ids), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for number, batch in enumerate(batches(epochs), 1):
        losses.append(step(*batch).item())
        print(f"step {number:2d}: loss {losses[-1]:.4f}")
    return losses


@wg.no_grad()
def accuracy(model):
    ids, labels = load_sentences(slice(-HELD_OUT, None))
    return (model.eval()(wg.tensor(ids)).argmax(axis=1) == labels).mean().item()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=4, help="passes over the sentences (default: 4)")
    parser.add_argument("--dropout", type=float, default=0.1, help="the rate of dropout (default: 0.1)")
    args = parser.parse_args(argv)

    wg.random.seed(0)
    model = load_classifier(args.dropout)
    fine_tune(model, args.epochs)
    print(f"accuracy on new sentences: {accuracy(model):.1%}")


if __name__ == "__main__":
    main()
