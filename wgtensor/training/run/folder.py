"""The --out folder: whose it is, what it recalls, and the model that it ends up holding."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgtensor._serialization import atomic_file
from wgtensor.models._hub import COMPANIONS, CONFIG, INDEX, WEIGHTS
from wgtensor.training.data.cache import TOKENS_FOLDER_PREFIX
from wgtensor.training.data.tokenizers import LLMC_FILE, Tokenizer, companions
from wgtensor.training.settings import Settings

RUN_VERSION = 1


@dataclass(frozen=True)
class RunRecord:
    """What --resume recalls."""

    settings: Settings
    config: dict[str, Any]
    data_checksum: int
    ranks: int

    def to_json(self) -> str:
        return json.dumps({"version": RUN_VERSION, **dataclasses.asdict(self)}, indent=2) + "\n"

    @staticmethod
    def read(path: Path) -> RunRecord:
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("version")) == RUN_VERSION:
                return RunRecord(**fields | {"settings": Settings(**{"data_version": 1} | fields["settings"])})
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"{path}: damaged, or not the record of a run ({error})") from None
        raise ValueError(f"{path}: has version {version}, but this wgtensor reads {RUN_VERSION}; upgrade it")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.plot = path / "loss.png"
        self.llmc_model = path / "model_llmc.bin"

    def _own_files(self) -> list[Path]:
        """The checkpoint is first, so that a half-cleared folder never pairs it with another run's record."""
        own = [self.checkpoint, self.record, self.metrics, self.plot, self.llmc_model]
        return own + [self.path / name for name in (CONFIG, WEIGHTS, INDEX, *COMPANIONS, LLMC_FILE)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and keeps other runs out of it. A new one that stays empty is removed again."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path}: --out must be a folder, but this is a file")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with _exclusive(self.path):
            try:
                yield
            finally:
                if is_new and not any(self.path.iterdir()):
                    self.path.rmdir()

    def check_unused(self) -> None:
        if found := [path.name for path in self._own_files() if path.exists()]:
            resume = "--resume to continue it, " if self.record.exists() else ""
            raise FileExistsError(
                f"{self.path} already holds a run or a model ({found[0]}). Add {resume}--overwrite to replace it, "
                "or choose another --out"
            )

    def check_apart_from(self, sources: Iterable[str]) -> None:
        """Refuses inputs that the run would write over, or add its own files to."""
        own = {path.resolve() for path in (self.path, *self._own_files())}
        for source in sources:
            if Path(source).expanduser().resolve() in own:
                raise ValueError(f"{source}: the run reads this, so it cannot also write there; choose another --out")

    def recall(self) -> RunRecord:
        if not self.record.exists():
            raise FileNotFoundError(f"{self.path}: there is no run to resume here (no {self.record.name})")
        return RunRecord.read(self.record)

    def begin(self, tokenizer: Tokenizer | None, source: Path | None) -> None:
        """Clears what an older run left, and nothing else. Adds the tokenizer files, and those of a model's folder."""
        files = (companions(source) if source else {}) | (tokenizer.files() if tokenizer else {})
        for path in self._own_files():
            path.unlink(missing_ok=True)
        for name, data in files.items():
            _write(self.path / name, data)

    def remember(self, record: RunRecord) -> None:
        _write(self.record, record.to_json().encode())

    def tidy(self, in_use: Iterable[Path]) -> None:
        """Removes what a killed save left behind, and the tokens of older text."""
        kept = {path.parent.resolve() for path in in_use}
        for path in self.path.glob(".*.partial"):
            with suppress(OSError):
                path.unlink()
        for path in self.path.glob(TOKENS_FOLDER_PREFIX + "[0-9a-f]" * 8):
            if path.resolve() not in kept:
                shutil.rmtree(path, ignore_errors=True)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with atomic_file(path) as file:
        file.write(data)


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process dies. Where locks do not work, the run goes without."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"{folder}: another run is using this folder") from None
        except OSError:
            pass
        yield
    finally:
        os.close(descriptor)
