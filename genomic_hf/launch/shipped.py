"""Find a profile or a DeepSpeed config by path, or by the name that it ships under."""

from __future__ import annotations

from pathlib import Path

from genomic_hf.common.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def shipped_configs(kind: str) -> dict[str, Path]:
    """`kind` is a folder: inside the package in a wheel, and beside it in a checkout."""
    folder = _PACKAGE / kind if (_PACKAGE / kind).is_dir() else _PACKAGE.parent / kind
    return {path.stem: path for path in sorted(folder.iterdir())}


def find_config(name: str, kind: str, near: Path = Path()) -> Path:
    """A path in a profile may count from the profile's folder, `near`, or from the one above."""
    path, shipped = Path(name).expanduser(), shipped_configs(kind)
    for folder in (Path(), near, near.parent):
        if (folder / path).is_file():
            return folder / path
    known = shipped.get(path.stem)
    if known and name in (known.stem, known.name, f"{kind}/{known.name}"):
        return known
    raise InputError(f"{name} is neither a file nor one of the {kind}: {', '.join(shipped)}.")
