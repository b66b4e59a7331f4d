"""Train only an exon head, on cached embeddings of a frozen Evo 2.

It computes the embeddings that are missing, and keeps the best of several layers.

Example:
  genomic-hf train-head --fasta genome.fa.gz --annotation genes.gtf.gz --layer 24,26,28
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.exons.options import HEAD_DEFAULTS, HEAD_FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, HEAD_FLAGS, __doc__, HEAD_DEFAULTS)
    from genomic_hf.tasks.exons.head_job import HeadJob

    with HeadJob.from_command_line(argv=argv) as job:
        job.run()
