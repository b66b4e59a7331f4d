"""A command's files: checked and claimed before the work, and replaced only when all are whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from genomic_hf.common import files
from genomic_hf.common.errors import InputError
from genomic_hf.common.options import OutputFileOptions, OutputOptions
from genomic_hf.common.ranks import claimed, together


@dataclass
class Output:
    """`names` are all that the command can write into `folder`; the first is always written."""

    folder: Path
    names: Sequence[str]

    @property
    def path(self) -> Path:
        return self.folder / self.names[0]

    @property
    def progress(self) -> Path:
        return self.folder / f".progress.{self.names[0]}"

    @property
    def _replacing(self) -> Path:
        """Present while the files are renamed, so that a run killed then can be run again."""
        return self.folder / f".replacing.{self.names[0]}"

    def check(self, options: Any, overwrite: bool, cure: str) -> None:
        """Any other flag in `options` may name an input."""
        inputs = [v for k, v in vars(options).items() if isinstance(v, str) and k != "output"]
        for path in (self.folder / name for name in self.names):
            if any(files.is_same(path, source) for source in inputs):
                raise InputError(f"{path} is one of the inputs. Choose another output.")
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is a folder or a device, and a file is needed.")
            if path.exists() and not (overwrite or self._replacing.exists()):
                raise InputError(f"{path} exists. {cure}")

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """For the main rank: a folder to write the files into, under their own names."""
        files.remove_partials(self.folder, self.names[0])
        with files.scratch(self.path) as staged:
            staged.mkdir()
            yield staged
            files.flush(staged)
            self._replacing.touch()
            for name in self.names[1:]:  # None of an earlier run's may pass for this one's.
                (self.folder / name).unlink(missing_ok=True)
            for path in (staged / name for name in self.names):
                if path.exists():
                    path.replace(self.folder / path.name)
        self.progress.unlink(missing_ok=True)
        self._replacing.unlink()

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """As `staged`, for the first file alone."""
        with (
            self.staged() as staged,
            (staged / self.names[0]).open("w", encoding="utf-8", newline="") as file,
        ):
            yield file


@contextmanager
def output_folder(options: OutputOptions, default: str, names: Sequence[str]) -> Iterator[Output]:
    output = Output(Path(options.output_dir or default).expanduser(), names)
    if output.folder.is_file():
        raise InputError(f"--output_dir {output.folder} is a file.")
    with claimed(output.folder):
        with together():
            cure = "Choose another --output_dir, or pass --overwrite_output_dir."
            output.check(options, options.overwrite_output_dir, cure)
        yield output


@contextmanager
def output_file(options: OutputFileOptions, beside: Sequence[str] = ()) -> Iterator[Output]:
    if not options.output:
        raise InputError("Name the file to write with --output.")
    path = Path(options.output).expanduser()
    if path.is_symlink():  # The link stays, and what it points to is replaced.
        path = path.resolve()
    output = Output(path.parent, [path.name, *beside])
    with together():
        cure = "Choose another --output, or pass --overwrite_output."
        output.check(options, options.overwrite_output, cure)
    with claimed(path.parent, path.name):
        yield output
