"""Fill the embedding cache for `train-head`, which must then get the same flags.

Example:
  genomic-hf embed --fasta genome.fa.gz --annotation genes.gtf.gz --layer 24,26,28
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.exons.options import HEAD_DEFAULTS, HEAD_FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, HEAD_FLAGS, __doc__, HEAD_DEFAULTS)
    from genomic_hf.common.ranks import is_main
    from genomic_hf.data.readers import reader_of
    from genomic_hf.tasks.exons.head_job import EmbedJob

    with EmbedJob.from_command_line(argv=argv) as job:
        for layer, splits in job.embed().items():
            for name, split in splits.items():
                if is_main():
                    print(layer, name, reader_of(split).folder, sep="\t")
