"""Fill the embedding cache for `train-head`, which must then get the same flags."""

from genomic_hf.flags import parse_flags
from genomic_hf.options import BackboneOptions, CacheOptions, DataOptions


def main(argv: list[str]) -> None:
    given = parse_flags(argv, (DataOptions, BackboneOptions, CacheOptions), __doc__, training=True)
    from genomic_hf.data.exon_dataset import reader_of
    from genomic_hf.ranks import is_main
    from genomic_hf.training.head_job import EmbedJob

    for layer, splits in EmbedJob(**given).run().items():
        for name, split in splits.items():
            if is_main():
                print(layer, name, reader_of(split).folder, sep="\t")
