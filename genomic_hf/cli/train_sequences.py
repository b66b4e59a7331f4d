"""Train a classifier or a regressor of whole sequences, on a table of your own.

It tests the result once, beside a k-mer regression, and saves the adapter with a report.

Example:
  genomic-hf train-sequences --table promoters.csv --output_dir my-classifier
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.sequences.options import DEFAULTS, FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, FLAGS, __doc__, DEFAULTS)
    from genomic_hf.tasks.sequences.job import SequenceJob

    with SequenceJob.from_command_line(argv=argv) as job:
        job.run()
