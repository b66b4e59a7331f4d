"""A run's output folder: choosing it, guarding what it holds, and replacing that safely."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from genomic_hf.common import files
from genomic_hf.common.claims import Claim, InUseError
from genomic_hf.common.errors import InputError, note
from genomic_hf.hub.stored import StoredModel
from genomic_hf.training import checkpoints
from genomic_hf.training.checkpoints import LAST_CHECKPOINT, MARKER
from genomic_hf.training.ledger import CARD, MODEL_FILES, RUN_FILE, RUN_OUTPUTS, Ledger

UNCALIBRATED = "uncalibrated"


class ResumePoint(NamedTuple):
    """A checkpoint, the trained weights that await their test, or both."""

    checkpoint: Path | None
    trained: dict[str, Any] | None = None
    passed_over: tuple[str, ...] = ()

    def checked(self, identity: dict[str, Any], length: dict[str, Any]) -> ResumePoint:
        """A run that is now to be longer or shorter goes on from its checkpoint."""
        trained = self.trained
        if trained and (self.checkpoint is None or length.items() <= trained["identity"].items()):
            checkpoints.check_same_run(
                "the trained weights", trained["identity"], identity | length
            )
            return self
        assert self.checkpoint is not None
        checkpoints.check_resumable(self.checkpoint, identity)
        return self._replace(trained=None)

    def notes(self) -> list[str]:
        if self.trained:
            return ["Resuming from the trained weights: only calibration and the test are left."]
        return [*self.passed_over, f"Resuming from {self.checkpoint}."]


def claim_default_folder(name: str, resume: str | bool | None) -> tuple[Path, Claim]:
    """The first unused of outputs/NAME, outputs/NAME-2, ...; for a resume, the run's own."""
    if isinstance(resume, str) and (named := Path(resume).expanduser()).is_dir():
        folder = named.parent if (named / MARKER).is_file() else named
        return folder, Claim(folder)
    last = Path("outputs", name)
    for number in count(1):
        folder = Path("outputs", name if number == 1 else f"{name}-{number}")
        if folder.is_dir() and any(folder.iterdir()):
            last = folder
        elif resume:
            break
        else:
            try:
                return folder, Claim(folder)
            except InUseError:
                continue
    return last, Claim(last)


def find_resume_point(wanted: str | bool, output_dir: Path) -> ResumePoint:
    """`wanted` is a checkpoint, a run's folder, or true for the last whole one in `output_dir`."""
    folder = output_dir
    if str(wanted).lower() not in ("true", LAST_CHECKPOINT, "latest"):
        folder = Path(str(wanted)).expanduser()
        if not checkpoints.checkpoints_in(folder) and not (folder / RUN_FILE).is_file():
            if problem := checkpoints.damage(folder):
                raise InputError(f"Cannot resume from {wanted}: {problem}.")
            return ResumePoint(folder)
    ledger = Ledger.of(folder)
    passed_over: list[str] = []
    trained = ledger.trained if files.is_same(folder, output_dir) else None
    if trained and not _has_digests(folder / trained["folder"], trained["digests"]):
        trained = None
    found = checkpoints.checkpoints_in(folder)
    for path in reversed(sorted(found, key=lambda p: ledger.written.get(p.name, ledger.attempt))):  # noqa: C413
        if not (problem := checkpoints.damage(path)):
            return ResumePoint(path, trained, tuple(passed_over))
        passed_over.append(f"Passing over {path}: {problem}.")
    if trained:
        return ResumePoint(None, trained)
    raise InputError(
        " ".join([*passed_over, f"There is no whole checkpoint to resume from in {folder}."])
    )


class RunFolder:
    """Methods that write are for the rank that saves, and need the folder's `Claim`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def check(self, overwrite: bool, point: ResumePoint | None) -> None:
        if self.path.is_file():
            raise InputError(f"--output_dir {self.path} is a file.")
        ledger = Ledger.of(self.path)
        resumed = self._resumed_attempt(ledger, point)
        if overwrite or (resumed is not None and resumed > ledger.finished):
            return
        if ledger.finished:
            raise InputError(
                f"{self.path} holds a finished run. Choose another --output_dir, or pass "
                "--overwrite_output_dir."
            )
        if ledger.trained or any((self.path / name / MARKER).is_file() for name in ledger.written):
            raise InputError(
                f"{self.path} holds an unfinished run. Pass --resume_from_checkpoint to continue "
                "it, or --overwrite_output_dir to start again."
            )
        for name in RUN_OUTPUTS:
            if (self.path / name).exists() and name not in ledger.written:
                raise InputError(
                    f"A run would replace {self.path / name}. Choose another --output_dir."
                )

    def begin(self, point: ResumePoint | None) -> None:
        """Nothing of an earlier run goes yet."""
        ledger = Ledger.of(self.path)
        resumed = self._resumed_attempt(ledger, point)
        ledger.attempt += 1
        for name, attempt in ledger.written.items():
            if attempt == resumed and (self.path / name).is_dir():
                ledger.written[name] = ledger.attempt
        ledger.trained = point.trained if point else None
        ledger.save()

    @property
    def holds_results(self) -> bool:
        return any((self.path / name).exists() for name in MODEL_FILES)

    def make_room(self, name: str) -> None:
        """For a folder that is written in place."""
        ledger = Ledger.of(self.path)
        if name in ledger.written:
            aside = self._free_name(name, "replaced")
            ledger.written[aside] = ledger.written[name]
            ledger.save()
            (self.path / name).rename(self.path / aside)
        else:
            self._keep_users(name)
        ledger.add(name)

    def rotate(self, limit: int | None, best: str | None) -> None:
        """Once a checkpoint is whole, this run's torn ones go, and its oldest beyond `limit`."""
        ledger = Ledger.of(self.path)
        own = [self.path / n for n, a in ledger.written.items() if a == ledger.attempt]
        own = [path for path in own if path.name.startswith("checkpoint-")]
        whole = [p for p in own if checkpoints.step_of(p) is not None and (p / MARKER).is_file()]
        kept = whole
        if limit and limit > 0:
            needed = {whole[-1], *(path for path in whole if best and path.name == Path(best).name)}
            spare = [path for path in reversed(whole) if path not in needed]
            kept = [*needed, *spare[: max(limit - len(needed), 0)]]
        self._remove(ledger, [path.name for path in own if path not in kept])

    def note_trained(self, folder: str, identity: dict[str, Any]) -> None:
        """These weights are whole, so the checkpoints of earlier runs can go."""
        ledger = Ledger.of(self.path)
        weights = StoredModel.open(self.path / folder).weight_files()
        digests = {path.name: files.file_digest(path) for path in weights}
        ledger.trained = {"folder": folder, "identity": identity, "digests": digests}
        earlier = [name for name, attempt in ledger.written.items() if attempt < ledger.attempt]
        ledger.save()
        self._remove(ledger, [name for name in earlier if (self.path / name).is_dir()])

    def forget_trained(self) -> None:
        ledger = Ledger.of(self.path)
        ledger.trained = None
        ledger.save()
        self._remove(ledger, [name for name in ledger.written if name.startswith(UNCALIBRATED)])

    @contextmanager
    def publishing(self, finished: bool) -> Iterator[Path]:
        """Yield a folder to fill. Its files then take the place of the earlier run's."""
        with files.scratch(self.path / "staged") as staged:
            staged.mkdir()
            yield staged
            files.flush(staged)
            self._move_in(staged, finished)
        if finished:
            self.forget_trained()

    def _move_in(self, staged: Path, finished: bool) -> None:
        ledger, names = Ledger.of(self.path), sorted(path.name for path in staged.iterdir())
        weights = [name for name in names if name.endswith(".safetensors")]
        for name in (*names, *(MODEL_FILES if weights else ())):
            if name not in ledger.written:
                self._keep_users(name)
        stale = []
        if not all(_is_equal(staged / name, self.path / name) for name in weights):
            # Old weights go first and new ones come last, so no mixture of two models loads.
            stale = [
                name
                for name, attempt in ledger.written.items()
                if (self.path / name).is_file()
                and (attempt < ledger.attempt or name.endswith(".safetensors"))
            ]
            ledger.finished = 0
        card, ledger.card = ledger.card, None
        ledger.add(*names)
        for name in sorted(stale, key=lambda name: name != RUN_FILE):
            (self.path / name).unlink()
        for name in sorted(names, key=lambda name: (name == RUN_FILE, name in weights)):
            (staged / name).replace(self.path / name)
        ledger.card = files.file_digest(self.path / CARD) if CARD in names else card
        if finished:
            ledger.finished = ledger.attempt
        ledger.save()

    def _resumed_attempt(self, ledger: Ledger, point: ResumePoint | None) -> int | None:
        """None if the run starts afresh, or from a checkpoint that lies elsewhere."""
        if point is None:
            return None
        if point.trained:
            return ledger.attempt
        assert point.checkpoint is not None
        if not files.is_same(point.checkpoint.parent, self.path):
            return None
        return ledger.written.get(point.checkpoint.name, ledger.attempt)

    def _keep_users(self, name: str) -> None:
        if (self.path / name).exists() or (self.path / name).is_symlink():
            aside = self._free_name(name, "kept")
            (self.path / name).rename(self.path / aside)
            note(f"No run wrote {self.path / name}, and it is in the way. It is kept as {aside}.")

    def _free_name(self, name: str, ending: str) -> str:
        names = (f"{name}.{ending}{f'-{number}' if number > 1 else ''}" for number in count(1))
        return next(each for each in names if not (self.path / each).exists())

    def _remove(self, ledger: Ledger, folders: list[str]) -> None:
        for name in folders:
            checkpoints.remove_checkpoint(self.path / name)
            del ledger.written[name]
            ledger.save()


def _has_digests(folder: Path, digests: dict[str, str]) -> bool:
    return all(
        (folder / name).is_file() and files.file_digest(folder / name) == digest
        for name, digest in digests.items()
    )


def _is_equal(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)
