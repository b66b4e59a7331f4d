"""Variants from a VCF or a table, and the same records written again with more INFO fields."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pysam

from genomic_hf.common.errors import InputError
from genomic_hf.common.spreadsheet import Spreadsheet
from genomic_hf.common.text import at_line, read_lines, require_file
from genomic_hf.genome.rows import whole_number

FORMAT_LINE = b"##fileformat=VCFv4.2"
COLUMNS = b"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
_TITLES = (
    ("chrom", "chromosome", "chr", "contig", "seqid", "seqname", "seqnames"),
    ("pos", "position"),
    ("ref", "reference", "ref_allele"),
    ("alt", "alternate", "alternative", "alt_allele"),
)


class Variant(NamedTuple):
    chromosome: str
    position: int  # from 1
    name: str
    reference: str
    alternates: tuple[str, ...]
    line: bytes  # the record as the user wrote it


class VariantFile(NamedTuple):
    """htslib opens neither plain gzip nor what editors save, so it parses a clean copy of sites."""

    path: Path
    sites: Path

    def header(self) -> list[bytes]:
        lines = _header(self.path)
        meta = [line for line in lines if line.startswith(b"##")]
        if not meta or not meta[0].startswith(b"##fileformat"):
            meta.insert(0, FORMAT_LINE)
        return [*meta, next((x for x in lines if x.startswith(COLUMNS)), COLUMNS)]

    def variants(self) -> Iterator[Variant]:
        with pysam.VariantFile(str(self.sites)) as records:
            for number, line in _record_lines(self.path):
                try:
                    record = next(records)
                    place, alleles = (
                        (record.chrom, record.pos),
                        (record.ref or ".", record.alts or ()),
                    )
                    variant = Variant(*place, record.id or ".", *alleles, line)
                except (OSError, ValueError):
                    raise at_line(self.path, number, "this is no record of a VCF") from None
                yield variant


@contextmanager
def open_variants(path: str | Path) -> Iterator[VariantFile]:
    path = require_file(path)
    pysam.set_verbosity(0)  # It would warn of every contig and field that has no header line.
    with tempfile.TemporaryDirectory() as folder:
        sites = Path(folder, "sites.vcf")
        with sites.open("wb") as file:
            file.write(b"%s\n%s\n" % (FORMAT_LINE, COLUMNS))
            for _, line in _record_lines(path):
                file.write(b"\t".join(line.split(b"\t", 7)[:7]) + b"\t.\n")
        yield VariantFile(path, sites)


def record_line(
    chromosome: str, position: int, name: str, reference: str, alternates: str
) -> bytes:
    return f"{chromosome}\t{position}\t{name}\t{reference}\t{alternates}\t.\t.\t.".encode()


def write_vcf(
    path: Path,
    header: list[bytes],
    fields: dict[str, tuple[str, str]],
    records: Iterable[tuple[Variant, dict[str, list[str]]]],
) -> None:
    """`fields` have a type and a description, and a value for each alternate allele."""
    keys = {key.encode() for key in fields}
    own = tuple(b"##INFO=<ID=%s," % key for key in keys)
    added = [
        f'##INFO=<ID={key},Number=A,Type={kind},Description="{text}">'.encode()
        for key, (kind, text) in fields.items()
    ]
    is_compressed = path.suffix.lower() == ".gz"
    with pysam.BGZFile(str(path), "wb", None) if is_compressed else path.open("wb") as file:
        kept = [line for line in header[:-1] if not line.startswith(own)]
        file.write(b"\n".join([*kept, *added, header[-1], b""]))
        for variant, values in records:
            cells = variant.line.split(b"\t", 8)
            info = [
                x for x in cells[7].split(b";") if x.partition(b"=")[0] not in {b"", b".", *keys}
            ]
            info += [f"{key}={','.join(each)}".encode() for key, each in values.items()]
            cells[7] = b";".join(info) or b"."
            file.write(b"\t".join(cells) + b"\n")


def _header(path: Path) -> list[bytes]:
    lines = (line.strip() for _, line in read_lines(path))
    return list(takewhile(lambda line: line[:1] in b"#", lines))


def _record_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """With at least 8 columns, and a whole number for a position."""
    if not any(line.startswith((b"##fileformat", COLUMNS[:22])) for line in _header(path)):
        yield from _table_lines(path)
        return
    for number, line in read_lines(path):
        if (line := line.strip()) and not line.startswith(b"#"):
            cells = line.split(b"\t", 8) if b"\t" in line else line.split()
            if len(cells) < 5:
                raise at_line(path, number, f"a record has 8 columns, and this has {len(cells)}")
            cells[1] = b"%d" % _position(path, number, cells[1])
            yield number, b"\t".join(cells + [b"."] * (8 - len(cells)))


def _table_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    sheet = Spreadsheet.find(path, lambda keys, _: all(set(keys) & set(x) for x in _TITLES))
    if sheet is None:
        raise InputError(
            f"{path} is neither a VCF nor a table with a header row of chromosome, position, ref "
            "and alt. For BCF, use `bcftools view`."
        )
    keys = sheet.keys
    columns = [next(keys.index(title) for title in titles if title in keys) for titles in _TITLES]
    for number, cells in sheet.rows():
        chromosome, position, reference, alternates = (cells[index] for index in columns)
        name = cells[keys.index("id")] if "id" in keys else ""
        texts = chromosome, reference, alternates
        if not all(texts) or not "".join([*texts, name]).isprintable():
            raise at_line(path, number, "the row needs a chromosome, a position, a ref and an alt")
        at = _position(path, number, position.encode())
        yield number, record_line(chromosome, at, name or ".", reference, alternates)


def _position(path: Path, number: int, text: bytes) -> int:
    if (position := whole_number(text)) is None:
        raise at_line(
            path, number, f"the position {text[:20].decode('latin-1')!r} is no whole number"
        )
    return position
