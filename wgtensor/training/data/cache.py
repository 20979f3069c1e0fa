"""Keeps a corpus's tokens in a folder, and trusts them again only if their checksums hold."""

from __future__ import annotations

import hashlib
import json
import secrets
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wgtensor.errors import format_bytes
from wgtensor.training.data.corpus import Advance, Corpus, Tally, file_checksum
from wgtensor.training.reporting import Reporter

TOKENS_FOLDER_PREFIX = "tokens-"
_RECORD = "tokens.json"
_VERSION = 1


def cached_tokens(
    corpus: Corpus, recipe: list[object], home: Path, write: Callable[[Path, Advance], Tally], reporter: Reporter
) -> tuple[Path, Tally]:
    """The folder in `home` that `write` fills for this corpus and `recipe`, either now or in an earlier run."""
    key = hashlib.sha256(ascii([corpus.fingerprint(), recipe]).encode()).hexdigest()
    folder = home / f"{TOKENS_FOLDER_PREFIX}{key[:8]}"
    if folder.exists():
        if tally := _recall(folder, key):
            return folder, tally
        reporter.note(f"the tokens kept in {folder} are damaged, so they are made again")
        shutil.rmtree(folder)
    # Named like the others, so that a run clears it away if this process is killed.
    partial = home / f"{TOKENS_FOLDER_PREFIX}{secrets.token_hex(4)}"
    partial.mkdir(parents=True)
    reporter.note(f"tokenizing {corpus.name} ({format_bytes(corpus.size)})")
    try:
        with reporter.progress("tokenizing", corpus.size) as advance:
            tally = write(partial, advance)
        (partial / _RECORD).write_bytes(_record(partial, key, tally))
        partial.rename(folder)
    except OSError:
        # Another process may have been quicker.
        if not (kept := _recall(folder, key)):
            raise
        tally = kept
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder, tally


def _record(folder: Path, key: str, tally: Tally) -> bytes:
    files = {path.name: file_checksum(path) for path in folder.iterdir() if path.suffix in (".bin", ".i32")}
    record = {"version": _VERSION, "recipe": key, "files": files, **vars(tally)}
    record["checksum"] = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return json.dumps(record, indent=2, sort_keys=True).encode()


def _recall(folder: Path, key: str) -> Tally | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(data := (folder / _RECORD).read_bytes())
        tally = Tally(Counter(record["counts"]), record["first_bad_record"])
        if _record(folder, key, tally) == data:
            return tally
    return None
