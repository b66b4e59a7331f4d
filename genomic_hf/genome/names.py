"""Find a FASTA's sequence from the name that an annotation, a flag or a BED file gives it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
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
        if not found:
            found = self._by_header.get(_header_key(name), set())
        if not found and "|" in name:
            found = {exact[accession] for accession in _accessions(name) if accession in exact}
        if len(found) > 1:
            choices = " or ".join(sorted(self.genome.names[index] for index in found))
            raise InputError(f"The name {name!r} is ambiguous: it could be {choices} in the FASTA.")
        if found:
            self.matched[name] = self.genome.names[min(found)]
        return min(found, default=None)

    @cached_property
    def _by_header(self) -> dict[str, set[int]]:
        """Gene finders name a sequence by its whole header, and ENA puts bars in front."""
        found = defaultdict(set)
        for index, header in enumerate(self.genome.headers):
            for name in (header, *_accessions(self.genome.names[index])):
                found[_header_key(name)].add(index)
        return found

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
            wanted = self._split(wanted)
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

    def _split(self, text: str) -> list[str]:
        """At commas, but for those within a position or within a name that the FASTA has."""
        ranges = r"(?<=:)[0-9]{1,3}(,[0-9]{3})*-[0-9]{1,3}(,[0-9]{3})*(?=,|$)"
        cells = re.sub(ranges, lambda match: match[0].replace(",", ""), text).split(",")
        most = max(header.count(",") for header in self.genome.headers) + 1
        items: list[str] = []
        while cells:
            joined = (",".join(cells[:count]) for count in range(min(most, len(cells)), 1, -1))
            items.append(next((item for item in joined if self._has(item.strip())), cells[0]))
            del cells[: items[-1].count(",") + 1]
        return items

    def _has(self, item: str) -> bool:
        names = item, re.sub(r":[0-9]+-[0-9]+$", "", item)
        return any(n in self.genome.index_of or _header_key(n) in self._by_header for n in names)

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


def _header_key(header: str) -> str:
    return re.sub(r"[\s_|]+", "_", header.strip())


def _accessions(name: str) -> list[str]:
    """As in `ENA|AB000001|AB000001.1` and `gi|123|ref|NC_000001.1|`."""
    return [part for part in name.split("|") if re.fullmatch(r"[A-Z]+_?[A-Z]*[0-9.]{5,}", part)]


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
