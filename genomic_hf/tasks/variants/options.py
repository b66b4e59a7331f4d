"""The flags of `variants`."""

from dataclasses import dataclass

from genomic_hf.common.options import FastaOptions, OutputFileOptions, flag, window_flag


@dataclass(kw_only=True)
class VariantOptions(OutputFileOptions, FastaOptions):
    output: str | None = flag(None, "The file to write: .vcf, .vcf.gz or .tsv.")
    vcf: str | None = flag(None, "A VCF, or a table of chromosome, position, ref and alt.")
    saturate: str | None = flag(
        None, "In place of --vcf: every substitution in name:start-end, with a heat map."
    )
    window: int | None = window_flag(
        "Bases around each variant. Default: 8192, or 1024 if small, or a gene finder's own."
    )
    distance: int = flag(
        50, "For a gene finder: how far from the variant a site may lie.", within=(0, 5000)
    )
