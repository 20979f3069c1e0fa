"""`wgtensor tokenize`."""

from __future__ import annotations

import argparse
from pathlib import Path

from wgtensor.cli.arguments import Commands, add_text_flags, add_tokenizer_flag, name
from wgtensor.cli.terminal import progress, show
from wgtensor.training.data.corpus import Corpus
from wgtensor.training.data.files import are_token_files, find_files
from wgtensor.training.data.tokenizer_lookup import GPT2_NAME, load_tokenizer
from wgtensor.training.data.tokenizing import tokenize, written_files

_EXAMPLES = """\
examples:
  wgtensor tokenize tinyshakespeare.txt --out tokens
  wgtensor tokenize "crawl/*.jsonl" --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --out tokens
  wgtensor train --model openai-community/gpt2 -i tokens/train.bin -j tokens/val.bin"""


def add_parser(commands: Commands) -> None:
    summary = "turn text into llm.c's token files, val.bin and train.bin"
    parser = commands.add_parser("tokenize", help=summary, description=summary, epilog=_EXAMPLES)
    parser.add_argument("text", nargs="*", type=name, metavar="TEXT", help="text or JSON Lines: files, folders, globs")
    parser.add_argument("--data", nargs="+", action="extend", type=name, metavar="TEXT", help="the same, as in train")
    parser.add_argument("--out", "-o", type=name, metavar="DIR", help="the folder to write to (default: tokens)")
    parser.add_argument("--overwrite", action="store_true", help="replace token files that are already there")
    add_tokenizer_flag(parser, GPT2_NAME, "--model")
    add_text_flags(parser)
    parser.set_defaults(run=run, data=[], out="tokens", tokenizer=GPT2_NAME, text_field="text")


def run(arguments: argparse.Namespace) -> None:
    patterns, out = [*arguments.text, *arguments.data], Path(arguments.out).expanduser()
    if not patterns:
        raise ValueError("name the text to tokenize, as in: wgtensor tokenize book.txt --out tokens")
    files = [path for pattern in patterns for path in find_files(pattern, out)]
    if are_token_files(files):
        raise ValueError(f"{files[0]}: this is a token file already")
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out}: --out must be a folder, but this is a file")
    if not arguments.overwrite and (found := written_files(out)):
        raise FileExistsError(f"{found[0]} already exists. Add --overwrite to replace it, or choose another --out")
    corpus = Corpus(" ".join(patterns), files, arguments.encoding, arguments.text_field)
    tokenizer = load_tokenizer(arguments.tokenizer)
    with progress("tokenizing", corpus.size) as advance:
        shards = tokenize(corpus, tokenizer, out, advance)
    for shard in shards:
        show(f"wrote {shard.count:,} tokens to {shard.path}")
