"""Train a gene finder: whole protein-coding genes, with strand, reading frame and protein.

It tests the result once, and saves the adapter with a report.

Example:
  genomic-hf train-genes --fasta genome.fa.gz --annotation genes.gff3.gz --output_dir my-finder
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.genes.options import DEFAULTS, FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, FLAGS, __doc__, DEFAULTS)
    from genomic_hf.tasks.genes.job import GeneJob

    with GeneJob.from_command_line(argv=argv) as job:
        job.run()
