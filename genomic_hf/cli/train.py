"""Fine-tune Evo 2 with LoRA to mark each base as exon or not, then test it and save it."""

from genomic_hf.flags import parse_flags
from genomic_hf.options import LORA_FLAGS


def main(argv: list[str]) -> None:
    given = parse_flags(argv, LORA_FLAGS, __doc__, training=True)
    from genomic_hf.training.exon_job import LoraJob

    LoraJob(**given).run()
