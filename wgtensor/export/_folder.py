"""The folder of an export. A later export replaces only the files that the earlier one's manifest lists."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MANIFEST = "manifest.json"
FORMAT, FORMAT_VERSION = "wgtensor-export", 1


def earlier_files(folder: Path) -> set[str]:
    """The files that an earlier export wrote to `folder`. Raises if the folder is in use for something else."""
    if not folder.exists():
        return set()
    if not folder.is_dir():
        raise NotADirectoryError(f"export: {folder} is a file, but a folder is needed")
    # An export that was killed leaves only its unfinished files.
    if all(path.match(".*.partial") for path in folder.iterdir()):
        return set()
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT:
            return {MANIFEST, *manifest["files"]} & _files_in(folder)
    raise FileExistsError(f"export: {folder} is neither empty nor an earlier export; choose another folder")


@contextmanager
def replacing_export(folder: Path) -> Iterator[Path]:
    """An empty folder, whose files take the place of the earlier export's once the block has finished."""
    earlier, is_new = earlier_files(folder), not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(".partial", ".", folder) as temporary:
            staged = Path(temporary)
            yield staged
            names = _files_in(staged)
            if taken := [name for name in names - earlier if os.path.lexists(folder / name)]:
                raise FileExistsError(f"export: {folder / min(taken)} is not from the earlier export; move it away")
            # With the manifest first, a folder that a crash leaves half replaced can be exported to again.
            for name in sorted(names, key=lambda name: name != MANIFEST):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(staged / name, folder / name)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    for name in earlier - names:
        (folder / name).unlink()


def _files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
