"""One writer at a time for each output, known before the work begins."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from genomic_hf.common import files
from genomic_hf.common.errors import InputError


class InUseError(InputError):
    """Another process is writing there."""


class Claim:
    """A lock on a folder, or on one name in it. Taking it proves that the folder can be written.

    `release` removes the lock's file and any folder made for it that is still empty, so a
    refused command leaves nothing. A process may claim what it already holds.
    """

    def __init__(self, folder: Path, name: str | None = None) -> None:
        target, folder = folder / (name or ""), folder.resolve()
        made = [each for each in (folder, *folder.parents) if not each.exists()]
        lock = FileLock(folder / f".{name or 'genomic_hf'}.lock", is_singleton=True)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InUseError(
                f"{target} is in use by another run. Wait for it, or choose another output."
            ) from None
        except OSError as error:
            _remove_if_empty(made)
            raise InputError(f"Cannot write to {target}: {error.strerror}.") from None
        self.release = weakref.finalize(self, _release, lock, made)
        if lock.lock_counter == 1:
            files.remove_partials(folder, name or "staged")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a folder that appears whole at `path`, which must be free."""
    path = path.expanduser().resolve()
    claim = Claim(path.parent, path.name)
    try:
        if path.exists() and (path.is_file() or any(path.iterdir())):
            raise InputError(f"{path} already exists. Choose another output folder, or delete it.")
        with files.atomic(path) as temporary:
            yield temporary
    finally:
        claim.release()


def _release(lock: BaseFileLock, made: list[Path]) -> None:
    if lock.lock_counter == 1:
        Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()
    _remove_if_empty(made)


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
