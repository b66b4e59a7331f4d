"""Read an annotation, in whichever format its content shows, into merged intervals."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError, some
from genomic_hf.common.text import at_line, decode, quoted, read_lines, require_file
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.bed import add_bed_row, looks_like_bed
from genomic_hf.genome.gff import add_gff_row, looks_like_gff
from genomic_hf.genome.rows import CDS, EXON, NO_TRANSCRIPT, Rows

FEATURES = ("exon", "cds")
_SHORTEST_INTRON = 20  # Shorter gaps in a transcript patch frameshifts; nothing is spliced there.
_COLUMN_TITLES = {b"chrom", b"chr", b"chromosome", b"seqid", b"seqname", b"seqnames", b"sequence"}


@dataclass
class Annotation:
    names: list[str]
    intervals: NDArray[np.int64]  # sequence index, start, end; merged and sorted
    introns: NDArray[np.int64]  # sequence index, start, end, strand (1, -1, or 0 if unknown)
    furthest: list[list[int]]  # for each sequence, the largest end and its line
    circular: list[str]
    notes: list[str]


def read_annotation(path: str | Path, feature: str = "exon") -> Annotation:
    if feature not in FEATURES:
        raise InputError(f"--feature must be exon or cds, not {feature!r}.")
    rows = _read_rows(require_file(path))
    table = np.frombuffer(rows.values, dtype=np.int64).reshape(-1, 6)
    chosen, notes = _choose(table, rows, feature)
    sequence, transcript, _, strand, start, end = table[chosen].T
    merged = _merge_by(sequence, start, end)
    if not len(merged):
        raise _nothing_to_label(rows, feature)
    grouped = transcript != NO_TRANSCRIPT
    blocks = _merge_by(transcript[grouped], start[grouped], end[grouped])
    gaps = np.stack([blocks[1:, 0], blocks[:-1, 2], blocks[1:, 1]], axis=1)
    gaps = gaps[(blocks[1:, 0] == blocks[:-1, 0]) & (gaps[:, 2] - gaps[:, 1] >= _SHORTEST_INTRON)]
    a_row = np.zeros(len(rows.transcripts) + 1, dtype=np.int64)
    a_row[transcript] = np.arange(len(transcript))
    owner = a_row[gaps[:, 0]]
    introns = np.unique(np.column_stack([sequence[owner], gaps[:, 1:], strand[owner]]), axis=0)
    return Annotation(
        names=[decode(name) for name in rows.sequences],
        intervals=merged,
        introns=introns,
        furthest=[list(rows.furthest[index]) for index in range(len(rows.sequences))],
        circular=sorted(decode(name) for name in rows.circular),
        notes=notes,
    )


def cached_annotation(path: Path, feature: str) -> Annotation:
    key = files.digest(formats.ANNOTATION.version, files.file_digest(require_file(path)), feature)

    def build(stored: Path) -> None:
        fields = vars(read_annotation(path, feature))
        arrays = {name: fields.pop(name) for name in ("intervals", "introns")}
        with stored.open("wb") as file:
            np.savez(file, rest=np.frombuffer(json.dumps(fields).encode(), np.uint8), **arrays)

    def read(stored: Path) -> Annotation:
        with np.load(stored) as archive:
            rest = json.loads(archive["rest"].tobytes())
            return Annotation(intervals=archive["intervals"], introns=archive["introns"], **rest)

    return files.cached(files.cache_dir("annotations") / f"{key}.npz", build, read)


def read_table(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """The columns of each data row, with its line number."""
    first = True
    for number, line in read_lines(path):
        line = line.strip().removeprefix(b"\xef\xbb\xbf")  # Joined files keep their marks.
        if line[:1] in (b"#", b">", b"") or line.startswith(
            (b'"#', b"track ", b"track\t", b"browser ")
        ):
            if line.startswith(b">") and first:
                raise at_line(
                    path, number, "this is FASTA, not an annotation; are the files swapped"
                )
            if line.upper().startswith((b">", b"##FASTA")):
                return
            continue
        fields = line.split(b"\t") if b"\t" in line else line.split()
        if line.startswith(b'"') or b'\t"' in line:  # as a spreadsheet saves it
            fields = [cell.encode() for cell in _unquoted(decode(line), path, number)]
        is_title = fields[0].lower() in _COLUMN_TITLES and not any(map(bytes.isdigit, fields))
        if not (first and is_title):
            first = False
            yield number, fields


def _unquoted(line: str, path: Path, number: int) -> list[str]:
    try:
        return next(csv.reader([line], delimiter="\t"))
    except csv.Error as error:
        raise at_line(path, number, f"its quoting cannot be read ({error})") from None


def _read_rows(path: Path) -> Rows:
    rows, is_gff, columns = Rows(path), False, 0
    for number, fields in read_table(path):
        if not columns:
            is_gff, columns = looks_like_gff(fields), len(fields)
            if not is_gff and not looks_like_bed(fields):
                shown = quoted(b" ".join(fields))
                raise at_line(
                    path, number, f"{shown} is not a row of GTF, GFF or BED, or has too few columns"
                )
        if is_gff:
            add_gff_row(rows, number, fields)
        else:
            add_bed_row(rows, number, fields, columns)
    return rows


def _choose(
    table: NDArray[np.int64], rows: Rows, feature: str
) -> tuple[NDArray[np.bool_], list[str]]:
    transcript, kind = table[:, 1], table[:, 2]
    if feature == "cds":
        return kind == CDS, []
    has_exons = np.zeros(len(rows.transcripts) + 1, dtype=bool)
    has_exons[transcript[kind == EXON]] = True
    has_exons[NO_TRANSCRIPT] = False
    # TAIR gives each CDS a second parent, the protein, which is no transcript without exons.
    stand_in = (kind != EXON) & ~has_exons[transcript]
    shared = [t for group in rows.also_in if has_exons[group].any() for t in group]
    count = len(np.setdiff1d(transcript[stand_in], shared))
    notes = [
        f"{count:,} transcripts have no exon rows; their CDS, UTR and stop codon rows are used."
    ]
    return (kind == EXON) | stand_in, notes if count else []


def _merge_by(
    group: NDArray[np.int64], start: NDArray[np.int64], end: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Merge within each group, by laying the groups out far apart on one line."""
    stride = int(end.max(initial=0)) + 2
    if stride * (int(group.max(initial=0)) + 1) >= 1 << 63:
        raise InputError("The annotation has too many transcripts for coordinates this large.")
    merged = iv.merge(np.stack([start, end], axis=1) + group[:, None] * stride)
    return np.column_stack([merged[:, 0] // stride, merged % stride])


def _nothing_to_label(rows: Rows, feature: str) -> InputError:
    if feature == "cds" and rows.values:
        return InputError(
            f"{rows.path} has no CDS rows (in BED, no thick part). Use --feature exon to take its "
            "rows as they are."
        )
    found = some(
        (f"{decode(name)} ({count})" for name, count in rows.other_types.most_common()), 12
    )
    return InputError(f"{rows.path} has no exon or CDS rows. Types found: {found or 'none'}.")
