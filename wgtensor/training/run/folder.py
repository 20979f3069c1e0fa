"""The --out folder: whose it is, what it recalls, and the model that it ends up holding."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from wgtensor.models._hub import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    COMPANIONS,
    CONFIG,
    INDEX,
    TEMPLATES,
    WEIGHTS,
    companion_files,
    write_files,
)
from wgtensor.training.data.cache import TOKENS_FOLDER_PREFIX
from wgtensor.training.data.tokenizers import LLMC_FILE, Tokenizer
from wgtensor.training.run.checkpoint import Checkpoint
from wgtensor.training.run.record import RunRecord


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.plot = path / "loss.png"
        self.weights = path / WEIGHTS
        self.llmc_model = path / "model_llmc.bin"
        self.adapter = path / "adapter"
        self.tensorboard = path / "tensorboard"

    def _model_files(self) -> list[Path]:
        return [self.weights, self.path / INDEX, self.llmc_model, self.adapter / ADAPTER_WEIGHTS]

    def _own_files(self) -> list[Path]:
        """The checkpoint is first, so that a half-cleared folder never pairs it with another run's record."""
        own = [self.checkpoint, self.record, self.metrics, self.plot, self.path / CONFIG, *self._model_files()]
        for folder in (self.path, self.adapter):
            own += [folder / name for name in (ADAPTER_CONFIG, *COMPANIONS, LLMC_FILE)]
            own += folder.glob(f"{TEMPLATES}/*.jinja")
        return [*own, self.path / ADAPTER_WEIGHTS, *self.tensorboard.glob("events.out.tfevents.*")]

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
        if found := [path.relative_to(self.path) for path in self._own_files() if path.exists()]:
            resume = "--resume to continue it, " if self.record.exists() else ""
            raise FileExistsError(
                f"{self.path} already holds a run or a model ({found[0]}). Add {resume}--overwrite to replace it, "
                "or choose another --out"
            )

    def check_apart_from(self, sources: Iterable[str | Path]) -> None:
        """Refuses inputs that the run would write over, or add its own files to."""
        own = {path.resolve() for path in (self.path, self.adapter, *self._own_files())}
        for source in sources:
            if Path(source).expanduser().resolve() in own:
                raise ValueError(f"{source}: the run reads this, so it cannot also write there; choose another --out")

    def recall(self) -> RunRecord:
        if not self.record.exists():
            raise FileNotFoundError(f"{self.path}: there is no run to resume here (no {self.record.name})")
        return RunRecord.read(self.record)

    def find_checkpoint(self, record: RunRecord) -> Checkpoint | None:
        """The checkpoint to resume from. Going back to an earlier step is refused if it would cost a model."""
        model = next((path for path in self._model_files() if path.exists()), None)
        if not self.checkpoint.exists():
            if model is None and not record.saved_step:
                return None
            further = f"--model {self.path} with another --out, to train it further, or " if model else ""
            raise FileNotFoundError(
                f"cannot resume: {self.checkpoint} is gone, and starting again would replace the run's "
                f"{'model' if model else 'metrics'}. Restore it; or in place of --resume use {further}--overwrite"
            )
        checkpoint = Checkpoint.read(self.checkpoint)
        if model is not None and checkpoint.step < record.saved_step:
            raise ValueError(
                f"cannot resume: {self.checkpoint} is of step {checkpoint.step}, but the run had reached step "
                f"{record.saved_step}. To go back to it, first move {model} elsewhere"
            )
        return checkpoint

    def begin(self, tokenizer: Tokenizer | None, source: Path | None) -> None:
        """Clears what an older run left, and nothing else. Adds the tokenizer files, and those of a model's folder."""
        files = (companion_files(source) if source else {}) | (tokenizer.files() if tokenizer else {})
        for path in self._own_files():
            path.unlink(missing_ok=True)
        write_files(self.path, files)

    def remember(self, record: RunRecord) -> None:
        write_files(self.path, {self.record.name: record.to_json().encode()})

    def tidy(self, in_use: Iterable[Path]) -> None:
        """Removes what a killed save left behind, and the tokens of older text."""
        kept = {path.parent.resolve() for path in in_use}
        for path in (*self.path.glob(".*.partial"), *self.adapter.glob(".*.partial")):
            with suppress(OSError):
                path.unlink()
        self._remove_tokens(kept)

    @contextmanager
    def unchanged_if_refused(self) -> Iterator[None]:
        """A resumed run must tokenize its data before it can tell whether that is the same."""
        before = self._token_folders()
        try:
            yield
        except ValueError:
            self._remove_tokens(before)
            raise

    def _token_folders(self) -> set[Path]:
        return set(self.path.resolve().glob(TOKENS_FOLDER_PREFIX + "[0-9a-f]" * 8))

    def _remove_tokens(self, kept: set[Path]) -> None:
        for path in self._token_folders() - kept:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process dies. Where locks do not work, the run goes without."""
    busy = OSError(f"{folder}: another run is using this folder")
    if sys.platform == "win32":
        # Windows cannot lock a folder, but its named memory lasts only as long as a process holds it.
        name = "wgtensor-" + hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()
        try:
            held = SharedMemory(name, create=True, size=1)
        except FileExistsError:
            raise busy from None
        with closing(held):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        except OSError:
            pass
        yield
    finally:
        os.close(descriptor)
