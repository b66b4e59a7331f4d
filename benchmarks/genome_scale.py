"""Reading and predicting at scale, from one large chromosome and its GTF."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import USAGE_HEADER, python_usage
from genomic_hf import Evo2ForCausalLM
from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.text import read_lines
from genomic_hf.genome.genome import Genome

GTF_ROWS = 3_000_000
_PREPARE = """
import sys
from genomic_hf.data.corpus import training_corpus
from genomic_hf.data.windows import training_windows
from genomic_hf.common.options import DataOptions
corpus = training_corpus(DataOptions(fasta=sys.argv[1], annotation=sys.argv[2]))
corpus.summary()
training_windows(corpus.genomes[0].genome, corpus.splits["train"], 8192)
"""
_LOAD = "import genomic_hf as g, sys; g.load_exon_dataset(*sys.argv[1:], window=8192)['train'][0]"


def write_copies(folder: Path, bases: bytes, rows: list[bytes], copies: int) -> tuple[Path, Path]:
    """Each copy has its own changed base in every 60, or the splits would share sequence."""
    fasta, gtf = folder / f"{copies}.fa", folder / f"{copies}.gtf"
    with fasta.open("wb") as genome, gtf.open("wb") as genes:
        for copy in range(copies):
            if bases:
                changed = bytearray(bases)
                changed[copy::60] = bases[copy::60].translate(bytes.maketrans(b"ACGT", b"CGTA"))
                genome.write(b">c%d\n%s\n" % (copy, changed))
            genes.writelines(b"c%d\t%s\n" % (copy, row) for row in rows)
    return fasta, gtf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta")
    parser.add_argument("gtf", type=Path)
    parser.add_argument("--predict", action="store_true", help="Also predict: 5 minutes.")
    args = parser.parse_args()
    genome = Genome.from_fasta(args.fasta)
    bases = genome.fetch(*genome.whole(0)[2:]).tobytes()
    rows = [line.partition(b"\t")[2] for _, line in read_lines(args.gtf) if b"\t" in line]
    print(USAGE_HEADER)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def report(title: str, *argv: object, cache: str = "cache") -> None:
            print(f"| {title} | {python_usage(*argv, cache=folder / cache)} |", flush=True)

        once, tenfold = (args.fasta, args.gtf), write_copies(folder, bases, rows, 10)
        for way, code in (("`load_exon_dataset`", _LOAD), ("Its readers alone", _PREPARE)):
            for size, files in (
                (f"{len(bases) / 1e6:.0f} Mb", once),
                ("again", once),
                ("ten times the size", tenfold),
            ):
                report(f"{way}, {size}", "-c", code, *files, cache=way)
        copies = -(-GTF_ROWS // len(rows))
        _, gtf = write_copies(folder, b"", rows, copies)
        report(f"Read a GTF of {copies * len(rows):,} rows", "-m", "genomic_hf", "labels", gtf)

        if not args.predict:
            return
        # The smallest model: what is measured is everything around it.
        shape = {"intermediate_size": 8, "short_filter_groups": 8, "medium_filter_groups": 8}
        config = Evo2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, **shape)
        Evo2ForCausalLM(config).save_pretrained(folder / "base")
        train = (
            "train",
            "--model",
            folder / "base",
            "--window",
            8192,
            "--output_dir",
            folder / "model",
        )
        python_usage("-m", "genomic_hf", *train, cache=folder / "cache")
        (folder / "tenth.fa").write_bytes(b">tenth\n" + bases[: len(bases) // 10])
        for title, fasta in (
            ("Predict a tenth of it", folder / "tenth.fa"),
            ("Predict all of it", args.fasta),
        ):
            output = ("--output_dir", folder / "out", "--overwrite_output_dir")
            report(
                title, "-m", "genomic_hf", "predict", folder / "model", "--fasta", fasta, *output
            )


if __name__ == "__main__":
    main()
