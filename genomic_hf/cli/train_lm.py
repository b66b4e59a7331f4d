"""Train Evo 2 to predict the next base of a FASTA, with LoRA or in full.

Any other training command can go on from the result, with --model.

Example:
  genomic-hf train-lm --fasta genome.fa.gz --output_dir my-lm
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.next_base.options import DEFAULTS, FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, FLAGS, __doc__, DEFAULTS)
    from genomic_hf.tasks.next_base.job import LanguageModelJob

    with LanguageModelJob.from_command_line(argv=argv) as job:
        job.run()
