"""Fetch a release from the Hub, or reuse Arc's copy, check it, and convert it once."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import httpx
from tqdm import tqdm

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.architecture.releases import Release
from genomic_hf.common.errors import InputError, note, one_line
from genomic_hf.common.files import cache_dir, cached, nearest_existing, require_disk
from genomic_hf.hub.arc_file import JoinedParts
from genomic_hf.hub.convert import convert_checkpoint
from genomic_hf.hub.fingerprint import weights_fingerprint

HUB_ERRORS = (OSError, HFValidationError, httpx.HTTPError, RuntimeError)
_RETRY_PAUSES = (1, 4, 15)  # seconds
Result = TypeVar("Result")


def converted_release(release: Release, **hub: Any) -> Path:
    """The release's folder in the cache."""

    def whole(folder: Path) -> Path:
        weights_fingerprint(folder)
        return folder

    folder = cache_dir("models") / f"{release.name}-{release.revision[:8]}"
    unpinned = folder.with_name(f"{release.name}-main")
    if unpinned.is_dir():  # Adapters are tied to the weights converted before it was pinned.
        folder = unpinned
    return cached(folder, lambda temporary: convert_release(release, temporary, **hub), whole)


def convert_release(release: Release, folder: Path, **hub: Any) -> None:
    cure = "Free some space, or move HF_HOME and GENOMIC_HF_CACHE to a larger disk."
    size, cache = release.tensor_bytes, Path(hub.get("cache_dir") or constants.HF_HUB_CACHE)
    require_disk(folder, size, f"The converted {release.name}", cure)
    parts = next(_intact_local_copies(release, cache), None)
    if parts is None:
        if nearest_existing(cache).stat().st_dev == nearest_existing(folder).stat().st_dev:
            require_disk(cache, 2 * size, f"{release.name}, downloaded and converted,", cure)
        require_disk(cache, size, f"The download of {release.name}", cure)
        parts = _download(release, **hub)
    convert_checkpoint(parts, folder, Evo2Config(**release.settings()), release.needs_fp8)


def retrying(download: Callable[[], Result]) -> Result:
    """The Hub's client retries its own requests, but not a transfer that breaks in `hf_xet`."""
    for pause in _RETRY_PAUSES:
        try:
            return download()
        except RuntimeError as error:
            note(f"The transfer broke ({one_line(error)}). Trying again in {pause} s.")
            time.sleep(pause)
    return download()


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
    if release.files[0]["sha256"] is None:  # Then only the snapshot's name vouches for it.
        candidates = [parts for parts in candidates if parts[0].parent.name == release.revision]
    for parts in candidates:
        if all(part.is_file() for part in parts):
            if problem := mismatch(release, parts):
                note(f"Not using {parts[0]}: {problem}.")
            else:
                yield parts


def _download(release: Release, **hub: Any) -> list[Path]:
    note(f"Downloading {release.repo} at {release.revision[:8]}; this happens once.")
    fetch = partial(hf_hub_download, release.repo, revision=release.revision, **hub)
    try:
        parts = [Path(retrying(partial(fetch, file["name"]))) for file in release.files]
    except HUB_ERRORS as error:
        raise InputError(
            f"Cannot download {release.repo}: {one_line(error)} If you have "
            f"{release.name}.pt, run `genomic-hf convert` on it."
        ) from None
    if problem := mismatch(release, parts):
        raise InputError(
            f"The download of {release.repo} is damaged: {problem}. Delete "
            f"{parts[0].parents[2]} and run again."
        )
    return parts
