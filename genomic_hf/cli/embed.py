"""Write embeddings of any FASTA, with --output; or else fill the cache for `train-head`.

To fill the cache, give the flags that `train-head` will get: see its --help.

Example:
  genomic-hf embed --fasta records.fa --layer 24,26 --pooling mean --output embeddings.parquet
"""

from genomic_hf.common.flags import is_given, parse_flags, take
from genomic_hf.common.options import DeviceOptions
from genomic_hf.tasks.embeddings.options import EmbedOptions


def main(argv: list[str]) -> None:
    if not is_given(argv, "output", "pooling", "help") and "-h" not in argv:
        _fill_cache(argv)
        return
    given = parse_flags(argv, [EmbedOptions, DeviceOptions], __doc__)
    options, device = take(EmbedOptions, given), take(DeviceOptions, given)
    from genomic_hf.tasks.embeddings.command import embed_records

    embed_records(options, device)


def _fill_cache(argv: list[str]) -> None:
    from genomic_hf.common.ranks import is_main
    from genomic_hf.data.readers import reader_of
    from genomic_hf.tasks.exons.head_job import EmbedJob

    with EmbedJob.from_command_line(argv=argv) as job:
        for layer, splits in job.embed().items():
            for name, split in splits.items():
                if is_main():
                    print(layer, name, reader_of(split).folder, sep="\t")
