"""The version of each stored format, so that one can change alone. docs/formats.md has them."""

from __future__ import annotations

from typing import Any, NamedTuple

from genomic_hf.common.errors import InputError

KEY = "format_version"


class Format(NamedTuple):
    name: str
    version: int

    def stamp(self, content: dict[str, Any]) -> dict[str, Any]:
        return {KEY: self.version} | content | {KEY: self.version}

    def check(self, version: Any, what: object) -> None:
        """Files of other libraries have no version, and pass."""
        if version is not None and (type(version) is not int or version > self.version):
            raise InputError(
                f"{what} has {self.name} format version {version}, and this genomic_hf reads up "
                f"to {self.version}. Upgrade genomic_hf."
            )


MODEL = Format("model", 1)
ADAPTER = Format("adapter", 1)
HEAD = Format("head", 1)
CHECKPOINT = Format("checkpoint", 1)
RUN = Format("run", 1)
RESULTS = Format("results", 1)
EMBEDDINGS = Format("embedding cache", 1)
GENOME = Format("genome cache", 2)
ANNOTATION = Format("annotation cache", 2)
WINDOWS = Format("window cache", 1)
FINGERPRINT = Format("fingerprint cache", 1)
PROGRESS = Format("progress", 1)
