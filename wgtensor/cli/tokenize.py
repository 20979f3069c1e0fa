"""`wgtensor tokenize`."""

from __future__ import annotations

import argparse
from pathlib import Path

from wgtensor.cli.arguments import Commands, add_tokenizer_flag, name
from wgtensor.cli.data_flags import add_text_flags
from wgtensor.cli.terminal import progress, show, tell
from wgtensor.training.data import DataOptions, find_data, load_tokenizer
from wgtensor.training.data.datasets import describe_tally
from wgtensor.training.data.token_files import Shard
from wgtensor.training.data.tokenizer_lookup import GPT2_NAME
from wgtensor.training.data.tokenizing import tokenize, written_files

_EXAMPLES = """\
examples:
  wgtensor tokenize tinyshakespeare.txt --out tokens
  wgtensor tokenize "crawl/*.jsonl" --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --out tokens
  wgtensor train --model openai-community/gpt2 -i tokens/train.bin -j tokens/val.bin"""


def add_parser(commands: Commands) -> None:
    summary = "turn text into llm.c's token files, val.bin and train.bin"
    parser = commands.add_parser("tokenize", help=summary, description=summary, epilog=_EXAMPLES)
    parser.add_argument("text", nargs="*", type=name, metavar="TEXT", help="text or records: files, folders, globs")
    parser.add_argument("--data", nargs="+", action="extend", type=name, metavar="TEXT", help="the same, as in train")
    parser.add_argument("--out", "-o", type=name, metavar="DIR", help="the folder to write to (default: tokens)")
    parser.add_argument("--overwrite", action="store_true", help="replace token files that are already there")
    add_tokenizer_flag(parser, GPT2_NAME, "--model")
    add_text_flags(parser)
    parser.set_defaults(run=run, data=[], out="tokens", tokenizer=GPT2_NAME)


def run(arguments: argparse.Namespace) -> None:
    arguments.data, out = [*arguments.text, *arguments.data], Path(arguments.out).expanduser()
    if not arguments.data:
        raise ValueError("name the text to tokenize, as in: wgtensor tokenize book.txt --out tokens")
    source = find_data(DataOptions.of(arguments), out)
    corpus, validation = source.train.corpus, source.val and source.val.corpus
    if source.kind == "tokens":
        raise ValueError(f"{corpus.files[0]}: this is a token file already")
    if source.kind == "examples":
        raise ValueError(
            f"{corpus.files[0]}: token files cannot say which tokens are answers; give chats to wgtensor train --data"
        )
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out}: --out must be a folder, but this is a file")
    if not arguments.overwrite and (found := written_files(out)):
        raise FileExistsError(f"{found[0]} already exists. Add --overwrite to replace it, or choose another --out")
    tokenizer = load_tokenizer(arguments.tokenizer)
    with progress("tokenizing", corpus.size + (validation.size if validation else 0)) as advance:
        tally = tokenize(corpus, tokenizer, validation or True, out, advance)
    for row, text in (source.describe(tally) | describe_tally(tally)).items():
        tell(f"{row}: {text}")
    for path in written_files(out):
        show(f"wrote {Shard.open(path).count:,} tokens to {path}")
