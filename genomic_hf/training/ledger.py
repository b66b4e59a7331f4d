"""The record of what runs wrote in a folder. Only what it lists is ever deleted."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError
from genomic_hf.hub.fingerprint import weight_files
from genomic_hf.hub.stored import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from genomic_hf.training.checkpoints import MARKER, checkpoints_in

RUN_FILE, STATE_FILE, CARD = "run.json", "trainer_state.json", "README.md"
# Any of these decides which model loads from a folder.
MODEL_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, "model.safetensors", "model.safetensors.index.json")
RUN_OUTPUTS = (
    *MODEL_FILES,
    *(CARD, "config.json", "generation_config.json", "tokenizer_config.json"),
    *(RUN_FILE, STATE_FILE, "test_results.json", "report.html"),
)
_LEDGER = ".written.json"


@dataclass
class Ledger:
    """Each start of a run, fresh or resumed, is an *attempt* with the next number."""

    folder: Path
    attempt: int = 0
    finished: int = 0  # the attempt whose finished results lie in the folder, if any
    written: dict[str, int] = field(default_factory=dict)  # name: attempt, oldest first
    card: str | None = None  # The card's digest: once the user edits it, it is theirs.
    trained: dict[str, Any] | None = None  # weights that still await calibration and the test

    @classmethod
    def of(cls, folder: Path) -> Self:
        try:
            stored = files.read_json(folder / _LEDGER)
        except InputError:
            return cls._inferred(folder)
        formats.RUN.check(stored.pop(formats.KEY, None), folder / _LEDGER)
        self = cls(folder, **stored)
        self.written = {name: n for name, n in self.written.items() if (folder / name).exists()}
        if CARD in self.written and self.card not in (None, files.file_digest(folder / CARD)):
            del self.written[CARD]
        if not any(name.endswith(".safetensors") for name in self.written):
            self.finished = 0
        return self

    @classmethod
    def _inferred(cls, folder: Path) -> Self:
        """For a run of the first release, or a copy made without hidden files."""
        names = [path.name for path in checkpoints_in(folder) if (path / MARKER).is_file()]
        try:
            record = files.read_json(folder / RUN_FILE)
        except InputError:
            record = {}
        if "genomic_hf" not in record.get("versions", ()):
            return cls(folder, int(bool(names)), 0, dict.fromkeys(names, 1))
        names += [name for name in RUN_OUTPUTS if (folder / name).is_file()]
        names += [path.name for path in weight_files(folder)]
        return cls(folder, 1, int(record.get("status") == "finished"), dict.fromkeys(names, 1))

    def add(self, *names: str) -> None:
        """Call this before writing them, so that what a kill leaves is known to be ours."""
        for name in names:
            self.written.pop(name, None)
            self.written[name] = self.attempt
        self.save()

    def save(self) -> None:
        content = asdict(self)
        del content["folder"]
        files.remove_partials(self.folder, _LEDGER)
        files.write_json(self.folder / _LEDGER, content, formats.RUN)
