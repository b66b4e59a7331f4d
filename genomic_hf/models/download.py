"""Fetch a release from the Hub, or reuse Arc's copy, check it, and convert it once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import httpx
from tqdm import tqdm

from genomic_hf.errors import InputError, note
from genomic_hf.files import cache_dir, remove_partials, require_disk
from genomic_hf.models.arc_file import JoinedParts
from genomic_hf.models.convert import convert_checkpoint
from genomic_hf.models.releases import Release

HUB_ERRORS = (OSError, HFValidationError, httpx.HTTPError)


def converted_release(release: Release, **hub: Any) -> Path:
    """The release's cached folder. The lock has no time limit: other ranks wait on it."""
    folder = cache_dir("models") / f"{release.name}-{release.revision[:8]}"
    if not folder.is_dir():
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                remove_partials(folder)
                convert_release(release, folder, **hub)
    return folder


def convert_release(release: Release, folder: Path, **hub: Any) -> None:
    cure = "Free some space, or move HF_HOME and GENOMIC_HF_CACHE to a larger disk."
    require_disk(folder, release.tensor_bytes, f"The converted {release.name}", cure)
    cache = Path(hub.get("cache_dir") or constants.HF_HUB_CACHE)
    parts = next(_intact_local_copies(release, cache), None)
    if parts is None:
        require_disk(cache, release.tensor_bytes, f"The download of {release.name}", cure)
        parts = _download(release, **hub)
    convert_checkpoint(parts, folder, release.config(), release.needs_fp8)


def mismatch(release: Release, parts: list[Path]) -> str | None:
    """How these bytes differ from the pinned release, whether or not its parts are joined."""
    if release.files[0]["sha256"] is None:
        return None
    expected = sum(file["size"] for file in release.files)
    with JoinedParts(parts) as stream:
        if stream.size != expected:
            return f"it has {stream.size:,} bytes, not {expected:,}"
        with tqdm(
            desc=f"Checking {release.name}", total=expected, unit="B", unit_scale=True
        ) as bar:
            for file in release.files:
                hasher, left = hashlib.sha256(), file["size"]
                while block := stream.read(min(left, 1 << 24)):
                    hasher.update(block)
                    left -= len(block)
                    bar.update(len(block))
                if hasher.hexdigest() != file["sha256"]:
                    return f"the SHA-256 of {file['name']} is not the pinned one"
    return None


def _intact_local_copies(release: Release, cache: Path) -> Iterator[list[Path]]:
    """Arc's package leaves a joined file beside the Hub cache, or a snapshot of `main` in it."""
    snapshots = cache / f"models--{release.repo.replace('/', '--')}" / "snapshots"
    candidates = [[cache.parent / f"{release.name}.pt"]]
    for snapshot in sorted(snapshots.glob("*")):
        candidates.append([snapshot / file["name"] for file in release.files])
    for parts in candidates:
        if all(part.is_file() for part in parts):
            if problem := mismatch(release, parts):
                note(f"Not using {parts[0]}: {problem}.")
            else:
                yield parts


def _download(release: Release, **hub: Any) -> list[Path]:
    note(f"Downloading {release.repo} at {release.revision[:8]}; this happens once.")
    try:
        parts = [
            Path(hf_hub_download(release.repo, file["name"], revision=release.revision, **hub))
            for file in release.files
        ]
    except HUB_ERRORS as error:
        raise InputError(
            f"Cannot download {release.repo}: {str(error).strip().splitlines()[0]} If you have "
            f"{release.name}.pt, run `genomic-hf convert` on it."
        ) from None
    if problem := mismatch(release, parts):
        raise InputError(
            f"The download of {release.repo} is damaged: {problem}. Delete "
            f"{parts[0].parents[2]} and run again."
        )
    return parts
