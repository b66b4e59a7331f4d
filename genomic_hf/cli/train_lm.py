"""Train Evo 2 to predict the next base of a FASTA, with LoRA or in full."""

from genomic_hf.flags import parse_flags
from genomic_hf.options import LANGUAGE_MODEL_FLAGS


def main(argv: list[str]) -> None:
    given = parse_flags(argv, LANGUAGE_MODEL_FLAGS, __doc__, training=True)
    from genomic_hf.training.lm_job import LanguageModelJob

    LanguageModelJob(**given).run()
