"""The flags of `embed --pooling`."""

from dataclasses import dataclass

from genomic_hf.common.options import ModelChoice, OutputFileOptions, flag

POOLINGS = ["mean", "last", "none"]


@dataclass(kw_only=True)
class EmbedOptions(OutputFileOptions, ModelChoice):
    fasta: str | None = flag(None, "The records to embed.")
    output: str | None = flag(None, "The file to write: .parquet or .safetensors.")
    pooling: str = flag("mean", "A record's mean, its last base, or every base.", choices=POOLINGS)
    layer: str | None = flag(
        None, "N, blocks.N or blocks.N.mlp.l3, with commas. Default: the one that a head reads."
    )
