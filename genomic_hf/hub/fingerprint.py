"""A hash of a backbone's weights that does not depend on file names or sharding."""

from __future__ import annotations

import json
from pathlib import Path

import xxhash

from genomic_hf.architecture.configuration import ARCHITECTURE_FIELDS, Evo2Config
from genomic_hf.common import formats
from genomic_hf.common.errors import InputError
from genomic_hf.common.files import cache_dir, cached, digest, read_json, write_json


def weight_files(folder: Path) -> list[Path]:
    """Those that transformers would load, and not others of the user's that lie beside them."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").is_file():
        return [folder / "model.safetensors"]
    if not index.is_file():
        return []
    return [folder / Path(name).name for name in sorted({*read_json(index)["weight_map"].values()})]


def weights_fingerprint(folder: Path) -> str:
    files = weight_files(folder)
    if not files:
        raise InputError(f"{folder} holds no model weights in safetensors form.")
    config = Evo2Config.from_pretrained(folder)
    tensors = {name: value for file in files for name, value in _tensor_hashes(file).items()}
    return digest([getattr(config, field) for field in ARCHITECTURE_FIELDS], tensors)


def _tensor_hashes(path: Path) -> dict[str, str]:
    """Remembered by the file's identity, since reading 80 GB takes a while."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    stat = path.stat()
    key = digest(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def build(memo: Path) -> None:
        try:
            write_json(memo, {"tensors": _hash_tensors(path)}, formats.FINGERPRINT)
        except (ValueError, KeyError, EOFError):
            raise InputError(f"{path} is cut short or damaged.") from None

    memo = cache_dir("fingerprints") / f"{key}.json"
    return cached(memo, build, lambda memo: read_json(memo, formats.FINGERPRINT)["tensors"])


def _hash_tensors(path: Path) -> dict[str, str]:
    hashes = {}
    with path.open("rb") as file:
        header_size = min(int.from_bytes(file.read(8), "little"), 1 << 27)
        for name, entry in json.loads(file.read(header_size)).items():
            if name.startswith(("__metadata__", "lm_head.", "classifier.")):
                continue
            (start, end), hasher = entry["data_offsets"], xxhash.xxh3_128()
            file.seek(8 + header_size + start)
            while start < end:
                block = file.read(min(end - start, 1 << 22))
                if not block:
                    raise EOFError
                hasher.update(block)
                start += len(block)
            hashes[name.removeprefix("model.")] = hasher.hexdigest()
    return hashes
