"""Read an annotation, in whichever format its content shows, into transcripts."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError
from genomic_hf.common.text import at_line, decode, quoted, require_file
from genomic_hf.genome.assembler import Assembler, Counts, account, by_type
from genomic_hf.genome.bed import BedReader, as_gff, is_converted_gff, looks_like_bed
from genomic_hf.genome.gff import add_gff_rows, looks_like_gff
from genomic_hf.genome.rows import Rows
from genomic_hf.genome.table import read_table
from genomic_hf.genome.transcripts import Transcripts


@dataclass
class Annotation:
    names: list[str]  # of the sequences that the transcripts are on
    transcripts: Transcripts
    rows_on: list[int]  # for each sequence, the rows that were used
    furthest_line: list[int]  # for each sequence, the line with the largest end
    circular: list[str]
    counts: Counts
    notes: list[str]

    def summary(self, feature: str) -> list[str]:
        return [*account(self.counts, feature), *self.notes]

    def require(self, feature: str, path: str | Path) -> None:
        if not len(self.transcripts.blocks(feature)):
            raise InputError(
                f"{path} has no CDS rows (in BED, no thick part), so it shows no coding sequence. "
                "`--feature exon` takes its rows as they are, but gene models need CDS."
            )


def read_annotation(path: str | Path) -> Annotation:
    rows = _read_rows(require_file(path))
    assembler = Assembler(rows)
    transcripts = assembler.transcripts
    if not len(transcripts.exons):
        found = by_type(sum(map(Counter, assembler.counts.values()), Counter()), 12)
        raise InputError(f"{path} has no exon or CDS rows. Types found: {found or 'none'}.")
    present, transcripts.sequence = np.unique(transcripts.sequence, return_inverse=True)
    line, end = assembler.parts["line"], assembler.parts["end"]
    sequence = present.searchsorted(assembler.parts["sequence"])
    is_new_row = np.diff(line, prepend=0) != 0
    furthest = np.lexsort([end, sequence])[np.bincount(sequence).cumsum() - 1]
    names = list(rows.sequences)
    return Annotation(
        names=[decode(names[index]) for index in present],
        transcripts=transcripts,
        rows_on=np.bincount(sequence[is_new_row], minlength=len(present)).tolist(),
        furthest_line=line[furthest].tolist(),
        circular=sorted(decode(name) for name in rows.circular),
        counts=assembler.counts,
        notes=assembler.notes,
    )


def cached_annotation(path: Path) -> Annotation:
    key = files.digest(formats.ANNOTATION.version, files.file_digest(require_file(path)))

    def build(stored: Path) -> None:
        fields = vars(read_annotation(path))
        arrays = vars(fields.pop("transcripts"))
        lists = {name: arrays.pop(name) for name in ("genes", "names")}
        with stored.open("wb") as file:
            text = json.dumps([fields, lists]).encode()
            np.savez(file, text=np.frombuffer(text, np.uint8), **arrays)

    def read(stored: Path) -> Annotation:
        with np.load(stored) as archive:
            arrays = dict(archive)
        fields, lists = json.loads(arrays.pop("text").tobytes())
        return Annotation(transcripts=Transcripts(**arrays, **lists), **fields)

    return files.cached(files.cache_dir("annotations") / f"{key}.npz", build, read)


def _read_rows(path: Path) -> Rows:
    rows, batches = Rows(path), read_table(path)
    if (first := next(batches, None)) is None:
        return rows
    (number, fields), batches = next(first.each()), chain([first], batches)
    if is_converted_gff(fields):
        for batch in batches:
            add_gff_rows(rows, as_gff(batch, rows))
    elif looks_like_gff(fields):
        for batch in batches:
            add_gff_rows(rows, batch)
    elif looks_like_bed(fields):
        reader = BedReader(rows, len(fields))
        for batch in batches:
            reader.add_rows(batch)
    else:
        problem = "is not a row of GTF, GFF or BED, or has too few columns"
        raise at_line(path, number, f"{quoted(b' '.join(fields))} {problem}")
    return rows
