"""Train an exon head on cached embeddings of a frozen Evo 2, computing those that are missing."""

from genomic_hf.flags import parse_flags
from genomic_hf.options import HEAD_FLAGS


def main(argv: list[str]) -> None:
    given = parse_flags(argv, HEAD_FLAGS, __doc__, training=True)
    from genomic_hf.training.head_job import HeadJob

    HeadJob(**given).run()
