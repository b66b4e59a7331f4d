"""Rows of GTF, GFF2 and GFF3, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genomic_hf.common.errors import InputError
from genomic_hf.common.text import at_line
from genomic_hf.genome.row_types import GENE, OTHER, UTR, kind_of
from genomic_hf.genome.rows import (
    PARTIAL,
    PSEUDOGENE,
    REPEAT,
    STRANDS,
    Rows,
    coordinates,
    is_number,
)
from genomic_hf.genome.table import Batch

_USUAL_GTF = r'^gene_id "(?P<gene>[^";]*)"; transcript_id "(?P<value>[^";]*)'  # a shortcut
_TRANSCRIPT_ID = r'(?:^|[; ])transcript_id +"*(?P<value>[^";]*)'
_GENE_ID = r'(?:^|[; ])gene_id +"*(?P<value>[^";]*)'
_PARENT = r"(?i)(?:^|;) *Parent=(?P<value>[^;]+)"
_ID = r'(?i)(?:^|;) *(?:ID=|(?:transcript|sequence|transcriptId) +"*)(?P<value>[^";]+)'
_GROUP = r"^ *(?P<value>[^;=.][^;=]*)(?:;|$)"
_MARKS = {
    PSEUDOGENE: r'(^|; *)(pseudo[= "]+true|pseudogene[= ]|\w*(_|bio)type[= "]+\w*pseudogene)',
    PARTIAL: r'partial[= "]+(true|1|01)|(start|end)_range[= ]|cds_(start|end)_NF',
}
_BAD_STRAND = 2
_STRANDS = STRANDS | dict.fromkeys((b".", b"?", b"*", b""), 0)
_PHASES = {b"1": 1, b"2": 2, b"1.0": 1, b"2.0": 2}


def looks_like_gff(fields: list[bytes]) -> bool:
    if len(fields) < 3 or is_number(fields[2]):
        return False
    numbered = len(fields) >= 5 and (is_number(fields[3]) or is_number(fields[4]))
    stranded = len(fields) >= 8 and fields[6] in STRANDS
    return stranded or kind_of(fields[2]) != OTHER or (numbered and not is_number(fields[1]))


def add_gff_rows(rows: Rows, batch: Batch) -> None:
    lines, counts = batch.lines, np.diff(batch.cells.offsets.to_numpy())
    for index in np.flatnonzero(counts < 8)[:1]:
        problem = f"a GTF or GFF row needs 8 or 9 columns, and this has {counts[index]}"
        raise at_line(rows.path, lines[index], problem)
    firsts = batch.cells.offsets.to_numpy()[:-1]
    cells = [batch.cells.values.take(firsts + index) for index in range(8)]
    if (counts == 9).all():
        attributes = batch.cells.values.take(firsts + 8)
    else:
        attributes = pc.binary_join(pc.list_slice(batch.cells, 8), pa.scalar(b" "))
    types = _mapped(cells[2], rows.type_of)
    kinds = np.array(rows.kinds)[types]
    numbers = {
        "line": lines,
        "type": types,
        "sequence": _mapped(cells[0], lambda name: rows.sequence_of(unquote_to_bytes(name))),
        "strand": _mapped(cells[6], lambda text: _STRANDS.get(text.strip(), _BAD_STRAND)),
        "phase": _mapped(cells[7], lambda text: _PHASES.get(text.strip(), 0)),
        "marks": _mapped(cells[1], _source_marks) | _mapped(cells[2], _type_marks),
    }
    numbers["start"], numbers["end"], is_placed = _places(rows, lines, cells, kinds <= UTR)
    for index in np.flatnonzero((numbers["strand"] == _BAD_STRAND) & (kinds <= UTR))[:1]:
        raise at_line(rows.path, lines[index], "the strand, in column 7, must be +, - or a dot")
    numbers["strand"][numbers["strand"] == _BAD_STRAND] = 0
    rows.misplaced.update(types[~is_placed].tolist())
    rows.passed_over.update(types[is_placed & (kinds > GENE)].tolist())
    others = np.flatnonzero(kinds > UTR)
    circular = others[_matches(attributes.take(others), "Is_circular=true")]
    rows.circular.update(unquote_to_bytes(cells[0][index].as_py()).strip() for index in circular)
    for chosen, is_part in (
        (kinds <= UTR, True),
        (is_placed & (kinds > UTR) & (kinds <= GENE), False),
    ):
        own = {name: column[chosen] for name, column in numbers.items()}
        _add_named(rows, own, attributes.filter(chosen), is_part)


def _places(
    rows: Rows, lines: np.ndarray, cells: list[pa.Array], is_needed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, ends, and which are sound. A fault in a row that is needed is an error."""
    is_plain = _matches(cells[3], "^[0-9]{1,12}$") & _matches(cells[4], "^[0-9]{1,12}$")
    start, end = np.zeros((2, len(lines)), dtype=np.int64)
    start[is_plain] = cells[3].filter(is_plain).cast(pa.int64()).to_numpy() - 1
    end[is_plain] = cells[4].filter(is_plain).cast(pa.int64()).to_numpy()
    is_placed = (start >= 0) & (start < end)
    for index in np.flatnonzero(~is_placed).tolist():
        first, last = cells[3][index].as_py(), cells[4][index].as_py()
        try:
            start[index], end[index] = coordinates(rows.path, lines[index], first, last, lowest=1)
            is_placed[index] = True
        except InputError:
            if is_needed[index]:
                raise
            rows.first_misplaced = rows.first_misplaced or int(lines[index])
    return start, end, is_placed


def _add_named(rows: Rows, numbers: dict[str, Any], attributes: pa.Array, is_part: bool) -> None:
    """A part is named by its transcripts, and comes once for each; a gene or an RNA by itself."""
    if not len(attributes):
        return
    usual = pc.extract_regex(attributes, _USUAL_GTF)
    gene = _filled(pc.struct_field(usual, "gene"), attributes, _GENE_ID)
    name = _filled(pc.struct_field(usual, "value"), attributes, _TRANSCRIPT_ID)
    parents = pa.nulls(len(name), pa.binary())
    if name.null_count:
        parents = pc.if_else(name.is_null(), _filled(name, attributes, _PARENT), None)
        name = _unescaped(_filled(pc.coalesce(name, parents) if is_part else name, attributes, _ID))
        name = _filled(name, pc.if_else(gene.is_null(), attributes, None), _GROUP)
    owners = pc.binary_join_element_wise(gene.fill_null(b""), name, b" ") if is_part else None
    _add_marks(numbers, attributes, owners)
    if parents.null_count < len(parents):
        parents = pc.split_pattern(parents, b",")
        if is_part:
            alone = pa.ListArray.from_arrays(np.arange(len(name) + 1), name)
            names = pc.if_else(parents.is_null(), alone, parents)
            source, name = pc.list_parent_indices(names).to_numpy(), _unescaped(names.flatten())
            gene, numbers = gene.take(source), {key: numbers[key][source] for key in numbers}
        else:
            gene = pc.coalesce(_unescaped(pc.list_element(parents, 0)), gene)
    rows.add(_trimmed(gene), _trimmed(name), **numbers)


def _add_marks(numbers: dict[str, Any], attributes: pa.Array, names: pa.Array | None) -> None:
    """Attributes are long, so of a transcript's rows only the first of each type is searched."""
    chosen = np.arange(len(attributes))
    if names is not None:
        keys = names.dictionary_encode().indices.fill_null(-1).to_numpy() * np.int64(1 << 31)
        firsts = np.unique(keys + numbers["type"], return_index=True)[1]
        chosen = np.union1d(firsts, np.flatnonzero(keys < 0))
    chosen = chosen[_matches(attributes.take(chosen), "pseudo|partial|_range|_NF")]
    for mark, pattern in _MARKS.items():
        numbers["marks"][chosen] |= mark * _matches(attributes.take(chosen), pattern)


def _mapped(column: pa.Array, function: Callable[[bytes], int]) -> np.ndarray:
    """For a column with few distinct values."""
    encoded = column.dictionary_encode()
    return np.array(list(map(function, encoded.dictionary.to_pylist())))[encoded.indices.to_numpy()]


def _matches(column: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern).to_numpy(zero_copy_only=False)


def _filled(values: pa.Array, attributes: pa.Array, pattern: str) -> pa.Array:
    """With what the pattern finds in place of each null."""
    if not values.null_count:
        return values
    found = pc.extract_regex(attributes.filter(values.is_null()), pattern)
    return pc.replace_with_mask(values, values.is_null(), pc.struct_field(found, "value"))


def _unescaped(names: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring(names, "%")).as_py():
        return names
    return pa.array([name and unquote_to_bytes(name) for name in names.to_pylist()], pa.binary())


def _trimmed(names: pa.Array) -> pa.Array:
    return pc.ascii_trim_whitespace(names.fill_null(b"").view(pa.string())).view(pa.binary())


def _source_marks(source: bytes) -> int:
    return REPEAT if source.lower().endswith((b"rmsk", b"repeatmasker")) else 0


def _type_marks(row_type: bytes) -> int:
    return PSEUDOGENE if b"pseudo" in row_type.lower() else 0
