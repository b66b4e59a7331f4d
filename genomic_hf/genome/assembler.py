"""From a file's rows to its transcripts, with an account of every row."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.text import decode
from genomic_hf.genome import intervals as iv
from genomic_hf.genome import row_types as kinds
from genomic_hf.genome.rows import ALONE, PARTIAL, PSEUDOGENE, REPEAT, Rows
from genomic_hf.genome.transcripts import Column, Transcripts, merge_by, on_one_line

CODING, NONCODING = "coding", "noncoding"  # the rows that are used
IMPLIED, UNRELATED = "implied by those", "no part of a gene"
MISPLACED, BARE, LOST = "with bad coordinates", "pseudogenes without exons", "unused"
Counts = dict[str, dict[str, int]]  # rows by reason and type
Table = dict[str, np.ndarray]
Mask = NDArray[np.bool_]


class Assembler:
    """Gives `transcripts`, with `counts` and `notes` on how they came about.

    `parts` are the exon, CDS and UTR rows, and `spans` the rows of genes, RNAs and introns.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows, self.notes = rows, list[str]()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        if b"Exon" in rows.types and not kinds.SNAP_TYPES.isdisjoint(rows.types):
            rows.kinds[rows.types[b"Exon"]] = kinds.CDS
        table, self.words = rows.take_columns()
        table["kind"] = np.array(rows.kinds, dtype=np.int8)[table["type"]]
        self.stride, is_part = int(table["end"].max(initial=0)) + 2, table["kind"] <= kinds.UTR
        self.parts, self.spans = _select(table, is_part), _select(table, ~is_part)
        del table
        self._count_parts()
        self._count_others()
        has_children = self._inherit()
        self._add_childless(has_children)
        self._group()
        self._drop_second_parents()
        self.transcripts = self._transcripts()
        self.counts: Counts = {reason: dict(each) for reason, each in self._counts.items() if each}

    def _count(self, reason: str, types: Column | Counter[int]) -> None:
        names = list(self.rows.types)
        counts = types.items() if isinstance(types, Counter) else enumerate(np.bincount(types))
        for index, count in counts:
            if count:
                self._counts[reason][decode(names[index].strip())] += int(count)

    def _count_parts(self) -> None:
        line = self.parts["line"]
        firsts = np.flatnonzero(np.diff(line, prepend=0))  # One row can give several parts.
        is_coding = np.isin(line[firsts], line[self.parts["kind"] == kinds.CDS])
        self._count(CODING, self.parts["type"][firsts][is_coding])
        self._count(NONCODING, self.parts["type"][firsts][~is_coding])

    def _count_others(self) -> None:
        reasons = {kinds.DETAIL: IMPLIED, kinds.UNKNOWN_PART: LOST, kinds.OTHER: UNRELATED}
        for index, count in self.rows.passed_over.items():
            self._count(reasons[self.rows.kinds[index]], Counter({index: count}))
        self._count(MISPLACED, self.rows.misplaced)
        if self.rows.misplaced:
            self.notes.append(
                "Some rows that are no exon, CDS or UTR have bad coordinates; the first is on line "
                f"{self.rows.first_misplaced:,}."
            )

    def _inherit(self) -> Mask:
        """Give parts the genes and marks of the rows above them. Which rows have any below?"""
        parts, spans = self.parts, self.spans
        has_children = np.zeros(len(spans["line"]), dtype=bool)
        is_named = spans["name"] > 0
        ids = self._keys(spans, np.where(is_named, spans["name"], spans["gene"]))
        genes = np.where(is_named, spans["gene"], 0)
        below, own = _join(self._keys(parts, parts["name"]), ids)
        # A placeholder's row belongs to only one of the genes that share it.
        fits = (
            (parts["gene"][below] == genes[own]) | (parts["gene"][below] == 0) | (genes[own] == 0)
        )
        below, own = below[fits], own[fits]
        parts["gene"][below] = np.maximum(parts["gene"][below], genes[own])
        parts["marks"][below] |= spans["marks"][own]
        has_children[own] = True
        below, above = _join(self._keys(parts, parts["gene"]), ids)
        parts["marks"][below] |= spans["marks"][above] & PSEUDOGENE
        has_children[above] = True
        return has_children

    def _keys(self, table: Table, words: Column) -> Column:
        """A name on a sequence as one number; -1 for no name."""
        return np.where(words > 0, table["sequence"] * np.int64(len(self.words)) + words, -1)

    def _places(self, table: Table, group: str = "sequence") -> iv.Intervals:
        return on_one_line(table[group], _intervals(table), self.stride)

    def _add_childless(self, has_children: Mask) -> None:
        """An RNA with no rows below it is one exon, unless rows within it show that it is more."""
        spans, kind = self.spans, self.spans["kind"]
        is_open = ~has_children & (kind != kinds.INTRON)
        is_single, is_lost = np.zeros_like(is_open), np.zeros_like(is_open)
        if is_open.any() and len(self.parts["line"]):
            places, parts = self._places(spans), self._places(self.parts)
            inner = np.concatenate([parts, places[kind == kinds.INTRON]])
            is_single = is_open & (kind == kinds.RNA) & ~_contain_any(places, inner)
            parts = np.concatenate([parts, places[is_single]])
            is_covered = iv.covered(iv.merge(parts), places) == places[:, 1] - places[:, 0]
            is_filled = (kind == kinds.GENE) & _contain_any(places, parts)
            is_lost = is_open & ~is_covered & ~is_filled
        is_bare = is_lost & (kind == kinds.GENE) & (spans["marks"] & PSEUDOGENE > 0)
        self._count(NONCODING, spans["type"][is_single])
        self._count(BARE, spans["type"][is_bare])
        self._count(LOST, spans["type"][is_lost & ~is_bare])
        self._count(IMPLIED, spans["type"][~is_single & ~is_lost])
        if is_single.any():
            added = _select(spans, is_single)
            added["marks"] |= ALONE
            added["kind"][:] = kinds.EXON
            self.parts = {name: np.append(self.parts[name], added[name]) for name in added}
            self.notes.append(
                f"{is_single.sum():,} RNAs have no rows below them; each is one exon."
            )

    def _group(self) -> None:
        """A transcript is known by its sequence, strand, gene and name."""
        parts = self.parts
        is_alone = (parts["marks"] & ALONE > 0) | (parts["gene"] + parts["name"] == 0)
        names = parts["gene"] * np.int64(len(self.words)) + parts["name"]
        keys = np.where(is_alone, -parts["line"], names), parts["sequence"] * 3 + parts["strand"]
        order = np.lexsort(keys)
        is_first = np.logical_or(*(np.diff(key[order], prepend=-(2**62)) != 0 for key in keys))
        parts["transcript"] = np.empty_like(order)
        parts["transcript"][order] = is_first.cumsum() - 1

    def _drop_second_parents(self) -> None:
        """TAIR gives each CDS its protein as a second parent, and that is no transcript."""
        line, transcript = self.parts["line"], self.parts["transcript"]
        has_exons = self._have_any(self.parts["kind"] == kinds.EXON)[transcript]
        is_shared = ~has_exons & np.isin(line, line[has_exons])
        if is_shared.any():
            self.parts = _select(self.parts, self._have_any(~is_shared)[transcript])

    def _have_any(self, is_chosen: Mask) -> Mask:
        return np.bincount(self.parts["transcript"], is_chosen) > 0

    def _transcripts(self) -> Transcripts:
        parts = self.parts
        _, first, parts["transcript"] = np.unique(parts["transcript"], True, True)
        coding = _select(parts, parts["kind"] == kinds.CDS)
        five_prime = np.where(coding["strand"] < 0, -coding["end"], coding["start"])
        order = np.lexsort([five_prime, coding["transcript"]])
        with_cds, foremost = np.unique(coding["transcript"][order], return_index=True)
        phase = np.zeros(len(first), dtype=np.int64)
        phase[with_cds] = coding["phase"][order[foremost]]
        self._note_oddities()
        words = np.array([decode(word) for word in self.words.to_pylist()], dtype=object)
        return Transcripts(
            sequence=parts["sequence"][first].astype(np.int64),
            strand=parts["strand"][first].astype(np.int64),
            phase=phase,
            is_partial=self._have_any(parts["marks"] & PARTIAL > 0) | (phase > 0),
            is_pseudogene=self._have_any(parts["marks"] & PSEUDOGENE > 0),
            genes=words[parts["gene"][first]].tolist(),
            names=words[parts["name"][first]].tolist(),
            exons=merge_by(parts["transcript"], _intervals(parts)),
            cds=merge_by(coding["transcript"], _intervals(coding)),
        )

    def _note_oddities(self) -> None:
        is_exon = self.parts["kind"] == kinds.EXON
        has_exons = self._have_any(is_exon)
        if count := (~has_exons).sum():
            self.notes.append(
                f"{count:,} transcripts have no exon rows; their CDS, UTR and stop codon rows are "
                "used."
            )
        places = self._places(self.parts, "transcript")
        others = places[~is_exon & has_exons[self.parts["transcript"]]]
        outside = iv.covered(iv.merge(places[is_exon]), others) < others[:, 1] - others[:, 0]
        if outside.any():
            self.notes.append(
                f"{outside.sum():,} CDS or UTR rows reach outside their transcript's exons, and "
                "count as exon there too."
            )
        if count := self._have_any(self.parts["marks"] & REPEAT > 0).sum():
            self.notes.append(
                f"Warning: {count:,} transcripts are repeats from RepeatMasker. They are labelled "
                "like genes; take them out if that is not meant."
            )


def account(counts: Counts, feature: str) -> list[str]:
    """The rows by type, and a warning for those that look like part of a gene and are unused."""
    reasons = (CODING, NONCODING, IMPLIED, UNRELATED, BARE, MISPLACED, LOST)
    others = {reason: Counter(counts[reason]) for reason in reasons if reason in counts}
    used = others.pop(CODING, Counter())
    if feature == "exon":
        used += others.pop(NONCODING, Counter())
    total = sum(sum(each.values()) for each in counts.values())
    lines = [f"Used {used.total():,} of {total:,} rows: {by_type(used)}."]
    if others:
        listed = (f"{reason}: {by_type(each)}" for reason, each in others.items())
        lines.append(f"The others are {'; '.join(listed)}.")
    if LOST in others:
        lines.append(
            f"Warning: {others[LOST].total():,} rows look like genes or parts of them, but give no "
            f"exons, so their bases count as not exonic: {by_type(others[LOST])}."
        )
    return lines


def by_type(counts: Counter[str], most: int = 5) -> str:
    shown = [f"{name[:40]} ({count:,})" for name, count in counts.most_common(most)]
    if rest := counts.most_common()[most:]:
        shown.append(f"other types ({sum(count for _, count in rest):,})")
    return ", ".join(shown)


def _contain_any(outer: iv.Intervals, inner: iv.Intervals) -> NDArray[np.bool_]:
    inner = inner[np.argsort(inner[:, 0])]
    nearest_end = np.append(np.minimum.accumulate(inner[::-1, 1])[::-1], np.iinfo(np.int64).max)
    return nearest_end[np.ascontiguousarray(inner[:, 0]).searchsorted(outer[:, 0])] <= outer[:, 1]


def _select(table: Table, rows: Mask) -> Table:
    return {name: column[rows] for name, column in table.items()}


def _intervals(table: Table) -> iv.Intervals:
    return np.column_stack([table["start"], table["end"]])


def _join(wanted: Column, keys: Column) -> tuple[Column, Column]:
    """Which of `wanted` are among `keys`, and where."""
    order = np.argsort(keys, kind="stable")
    ordered = np.append(keys[order], np.iinfo(np.int64).max)
    at = ordered.searchsorted(wanted)
    found = np.flatnonzero((ordered[at] == wanted) & (wanted >= 0))
    return found, order[at[found]]
