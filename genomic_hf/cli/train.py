"""Fine-tune Evo 2 with LoRA to mark each base as exon or not.

It tests the result once, and saves the adapter with a report.

Example:
  genomic-hf train --fasta genome.fa.gz --annotation genes.gtf.gz --output_dir my-run
"""

from genomic_hf.common.flags import show_training_help
from genomic_hf.tasks.exons.options import LORA_DEFAULTS, LORA_FLAGS


def main(argv: list[str]) -> None:
    show_training_help(argv, LORA_FLAGS, __doc__, LORA_DEFAULTS)
    from genomic_hf.tasks.exons.job import LoraJob

    with LoraJob.from_command_line(argv=argv) as job:
        job.run()
