"""Find a FASTA's sequence from the name that an annotation, a flag or a BED file gives it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from genomic_hf.common.errors import InputError, some
from genomic_hf.common.text import decode, read_lines
from genomic_hf.genome.genome import Genome, Span

_NCBI_NAME_COLUMNS = (0, 4, 6, 9)  # the submitter's, GenBank's, RefSeq's and UCSC's


class NameMatcher:
    def __init__(self, genome: Genome, aliases: str | Path | None = None) -> None:
        self.genome = genome
        self.matched: dict[str, str] = {}
        self._by_key = defaultdict(list)
        for index, name in enumerate(genome.names):
            self._by_key[_key(name)].append(index)
        self._synonyms = defaultdict(set)
        for group in _read_aliases(Path(aliases)) if aliases else ():
            for name in group:
                self._synonyms[_key(name)].update(group)

    def find(self, name: str) -> int | None:
        exact = self.genome.index_of
        if name in exact:
            return exact[name]
        synonyms = self._synonyms.get(_key(name), set())
        found = {exact[other] for other in synonyms if other in exact} or {
            index for other in (name, *synonyms) for index in self._by_key.get(_key(other), ())
        }
        if len(found) > 1:
            choices = " or ".join(sorted(self.genome.names[index] for index in found))
            raise InputError(f"The name {name!r} is ambiguous: it could be {choices} in the FASTA.")
        if found:
            self.matched[name] = self.genome.names[min(found)]
        return min(found, default=None)

    def span(self, name: str, start: int | None = None, end: int | None = None) -> Span:
        """A whole sequence, or [start, end) of it."""
        sequence = self.find(name)
        if sequence is None:
            known = some(self.genome.names)
            raise InputError(f"The FASTA has no sequence {name!r}. It has {known}.")
        whole = self.genome.whole(sequence)
        if start is None or end is None:
            return whole
        if not 0 <= start < end <= whole.length:
            raise InputError(
                f"The region {name}:{start + 1}-{end} is empty, reversed or beyond the sequence, "
                f"which runs from 1 to {whole.length}."
            )
        return whole._replace(start=whole.start + start, end=whole.start + end)

    def spans(self, wanted: str | Iterable[object]) -> list[Span]:
        """From names and `name:start-end` (1-based, inclusive), as a list or comma-separated."""
        if isinstance(wanted, str):
            ranges = r"(?<=:)[0-9]{1,3}(,[0-9]{3})*-[0-9]{1,3}(,[0-9]{3})*(?=,|$)"
            wanted = re.sub(ranges, lambda match: match[0].replace(",", ""), wanted).split(",")
        spans = []
        for item in filter(None, (str(item).strip() for item in wanted)):
            match = re.fullmatch(r"(.+):([0-9]+)-([0-9]+)", item)
            if match and item not in self.genome.index_of:
                spans.append(self.span(match[1], int(match[2]) - 1, int(match[3])))
            else:
                spans.append(self.span(item))
        if not spans:
            raise InputError("A list of sequences is empty.")
        return spans

    def take_notes(self) -> list[str]:
        pairs, self.matched = [f"{a} = {b}" for a, b in self.matched.items()], {}
        return [f"Matched names to the FASTA's: {some(pairs)}."] if pairs else []


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and merged[-1][:2] == span[:2] and span.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        elif span.length:
            merged.append(span)
    return merged


def _key(name: str) -> str:
    key = re.sub(r"^chr(omosome)?_?", "", name.lower())
    return "mt" if key == "m" else key


def _read_aliases(path: Path) -> list[list[str]]:
    """Lines of names for one sequence, as in UCSC's chromAlias, or an NCBI assembly report."""
    groups = []
    for _, line in read_lines(path):
        text = decode(line).strip()
        if text and not text.startswith("#"):
            cells = re.split(r"\t" if "\t" in text else r"[,; ]+", text)
            names = [cell.strip(' "') for cell in cells]
            if len(names) >= 9 and re.search(r"molecule|scaffold|patch", names[1]):
                names = [names[column] for column in _NCBI_NAME_COLUMNS if column < len(names)]
            elif len(names) == 3 and re.fullmatch(
                r"((refseq|genbank|ensembl|assembly|ucsc),?)+", names[2]
            ):
                names = names[:2]  # The third column of UCSC's table names the source.
            groups.append([name for name in names if name not in ("", "na")])
    if not any(len(group) > 1 for group in groups):
        raise InputError(f"{path} holds no aliases: each line needs two or more names.")
    return groups
