"""Score variants: by likelihood with a language model, or by splicing with a gene finder.

If the command is killed, the same command goes on from where it stopped.

Example:
  genomic-hf variants evo2_7b --fasta genome.fa.gz --vcf calls.vcf.gz --output scored.vcf.gz
"""

from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import DeviceOptions
from genomic_hf.tasks.variants.options import VariantOptions

_MODEL = {"model": "A release, demo, the result of train-lm, or a gene finder."}


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [VariantOptions, DeviceOptions], __doc__, _MODEL)
    options, device = take(VariantOptions, given), take(DeviceOptions, given)
    from genomic_hf.tasks.variants.command import score_variants

    score_variants(given["model"], options, device)
