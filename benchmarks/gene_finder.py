"""A trained gene finder on held-out sequence: speed beside AUGUSTUS, seams and splice variants."""

from __future__ import annotations

import argparse
import csv
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.measure import best_times, python_usage
from genomic_hf import Evo2ForGenePrediction
from genomic_hf.cli import main as genomic_hf
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA, label_genome
from genomic_hf.genome.names import NameMatcher
from genomic_hf.inference.tiling import Tiler
from genomic_hf.tasks.genes.code import Gene
from genomic_hf.tasks.genes.decoder import Decoder, blocks_of
from genomic_hf.tasks.genes.finder import Settings
from genomic_hf.tasks.genes.reference import read_loci, within
from genomic_hf.tasks.genes.sites import tile_sites

VARIANTS, NEAR_SEAM = 400, 50
AUGUSTUS = ("augustus", "--species=arabidopsis", "--softmasking=0", "--UTR=on")


def speed(finder: str, genome: Genome, span: Span, folder: Path) -> None:
    fasta, megabases = folder / "region.fa", span.length / 1e6
    fasta.write_bytes(b">region\n" + genome.fetch(span.start, span.end).tobytes() + b"\n")
    argv = "-m", "genomic_hf", "predict", finder, "--fasta", fasta, "--output_dir", folder
    ours = python_usage(*argv, cache=folder / "cache").seconds / megabases
    print(f"predict, with its start: {ours:.1f} processor seconds a Mb")
    if shutil.which(AUGUSTUS[0]):
        before = sum(os.times()[2:4])
        subprocess.run([*AUGUSTUS, fasta], stdout=subprocess.DEVNULL, check=True)
        theirs = (sum(os.times()[2:4]) - before) / megabases
        print(f"AUGUSTUS: {theirs:.1f}, which is {theirs / ours:.1f} times as long")


def decoder_and_seams(finder: str, genome: Genome, span: Span, reference: list[Gene]) -> None:
    model = Evo2ForGenePrediction.from_pretrained(finder).eval()
    settings = Settings.of(model.config)

    def keep(tile: Any, bases: np.ndarray, logits: torch.Tensor) -> dict[str, np.ndarray]:
        return {"bases": bases, "probabilities": model.probabilities(logits).numpy()}

    tiles = list(Tiler(model, model.device, settings.window, 4).records([genome], [span], keep))

    def decode() -> list[Gene]:
        decoder = Decoder(settings.priors, settings.weights)
        sites = partial(tile_sites, odds=settings.priors.odds)
        pieces = ((tile, sites(tile, **record)) for tile, record in tiles)
        return [gene for block in blocks_of(genome, pieces) for gene in decoder.feed(block)]

    rate = span.length / best_times({"decode": decode}, 3)["decode"] / 1e6
    print(f"decoder, from probabilities to genes: {rate:.1f} Mb a second")
    called = {exon for gene in decode() for exon in gene.exons}
    exons = [exon for gene in reference for exon in gene.exons]
    seams = np.array([tile.start for tile, _ in tiles])
    is_near = np.array([abs(seams[:, None] - exon).min() <= NEAR_SEAM for exon in exons])
    is_found = np.array([exon in called for exon in exons])
    for title, chosen in ((f"within {NEAR_SEAM} of a seam", is_near), ("elsewhere", ~is_near)):
        print(f"recall of {chosen.sum()} exons with an end {title}: {is_found[chosen].mean():.3f}")


def splice_variants(
    finder: str, fasta: str, genome: Genome, span: Span, reference: list[Gene], folder: Path
) -> None:
    """Substitutions in an intron's two outer bases, against those 3 to 20 bases into it."""
    generator, origin = np.random.default_rng(0), genome.whole(span.sequence).start
    introns = generator.permutation([intron for gene in reference for intron in gene.introns])
    rows = ["chromosome\tposition\tref\talt"]
    for index, (start, end) in enumerate(introns[:VARIANTS].tolist()):
        for depth in (generator.integers(2), generator.integers(2, 20)):
            at = start + depth if index % 2 else end - 1 - depth
            base = chr(genome.fetch(at, at + 1)[0])
            other = generator.choice(list("ACGT".replace(base, "")))
            rows.append(f"{genome.names[span.sequence]}\t{at - origin + 1}\t{base}\t{other}")
    table, output = folder / "variants.tsv", folder / "scored.tsv"
    table.write_text("\n".join(rows) + "\n")
    genomic_hf(["variants", finder, f"--fasta={fasta}", f"--vcf={table}", f"--output={output}"])
    with output.open() as file:
        scores = [
            max(float(value) for key, value in row.items() if key.startswith("DS_"))
            for row in csv.DictReader(file, delimiter="\t")
        ]
    auroc = roc_auc_score([1, 0] * (len(scores) // 2), scores)
    print(f"{len(scores) // 2} splice-site variants against as many near them: AUROC {auroc:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("finder")
    parser.add_argument("--fasta", default=str(EXAMPLE_FASTA))
    parser.add_argument("--annotation", default=str(EXAMPLE_ANNOTATION))
    parser.add_argument("--region", default="chr1_e", help="About 1 Mb that training never saw.")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    labelled = label_genome(args.fasta, args.annotation, "cds")
    genome = labelled.genome
    (span,) = NameMatcher(genome).spans(args.region)
    reference = [gene for locus in within(read_loci(labelled), [span]) if (gene := locus.labelled)]
    with tempfile.TemporaryDirectory() as name:
        decoder_and_seams(args.finder, genome, span, reference)
        splice_variants(args.finder, args.fasta, genome, span, reference, Path(name))
        speed(args.finder, genome, span, Path(name))


if __name__ == "__main__":
    main()
