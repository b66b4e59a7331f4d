"""Text files as people bring them: compressed or not, in any common encoding and line end."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xopen import xopen

from genomic_hf.common.errors import InputError, one_line

BLOCK = 1 << 20
LONGEST_LINE = 1 << 24
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
# What people give by mistake, by how it starts.
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unzip it, or save it as text. In a zip from "
    "NCBI, the genome is *_genomic.fna and the annotation is genomic.gff",
    rb"\x1f\x8b": "compressed twice. Decompress it once",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"\x43\x27\x41\x1a|\x1a\x41\x27\x43": "a 2bit file. Convert it with UCSC's twoBitToFa",
    rb"\xeb\xf2\x89\x87": "a bigBed file. Convert it with UCSC's bigBedToBed",
    rb"\s*LOCUS +\S+ +\d+ bp": "a GenBank file. Download FASTA and GFF3 in its place, or convert "
    "it with EMBOSS's seqret",
    rb"\s*ID   \S+.* BP\.": "an EMBL file. Download FASTA and GFF3 in its place, or convert it "
    "with EMBOSS's seqret",
    rb"(?i)\s*<(!doctype|html|\?xml|head)": "an HTML or XML page, perhaps from a failed download",
    rb"[^\0]{0,4096}\0": "a binary file (or a tar archive), not text",
}


def require_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"The file {path} does not exist.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe; a file is needed.")
    return path


def read_blocks(path: Path) -> Iterator[bytes]:
    """The content in pieces, as UTF-8 with `\\n` line ends."""
    # Opened by descriptor, the file has no name, and its content alone says how it is compressed.
    with os.fdopen(os.open(require_file(path), os.O_RDONLY), "rb") as raw:
        _check_bgzip_end(raw, path)
        try:
            held = b""
            for block in _decoded(xopen(raw, "rb", threads=0), path):
                block = held + block
                held = b"\r" if block.endswith(b"\r") else b""  # It may be half of a CRLF.
                if b"\r" in block:
                    block = block.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                yield block
        except UnicodeError:
            raise InputError(f"{path} is damaged UTF-16 or UTF-32 text.") from None
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise InputError(f"{path} is cut short or damaged ({one_line(error)}).") from None


def read_line_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Pieces that hold whole lines, each with the number of its first line, from 1."""
    number, rest = 1, b""
    for block in read_blocks(path):
        lines, line_end, rest = (rest + block).rpartition(b"\n")
        if line_end:
            yield number, lines
            number += lines.count(b"\n") + 1
        if len(rest) > BLOCK and rest.isalpha():  # unwrapped bases, as at the end of a GFF3
            rest = rest[:BLOCK]
        if len(rest) > LONGEST_LINE:
            raise at_line(path, number, f"the line is longer than {LONGEST_LINE:,} bytes")
    if rest:
        yield number, rest


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    for first, block in read_line_blocks(path):
        yield from enumerate(block.split(b"\n"), first)


def read_text(path: Path, largest: int = LONGEST_LINE) -> str:
    """The whole of a small file."""
    content = b""
    for block in read_blocks(path):
        content += block
        if len(content) > largest:
            raise InputError(f"{path} is larger than {largest:,} bytes; is it the right file?")
    return decode(content)


def decode(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", errors="replace")


def at_line(path: Path, number: int, problem: str) -> InputError:
    return InputError(f"{path}, line {number}: {problem}.")


def quoted(text: bytes) -> str:
    return repr(decode(text[:60]))


def _check_bgzip_end(raw: Any, path: Path) -> None:
    """A bgzip file cut between two blocks is still valid gzip."""
    start = raw.peek(14)
    if (start[:2], start[12:14]) != (b"\x1f\x8b", b"BC"):
        return
    raw.seek(max(path.stat().st_size - len(_BGZIP_END), 0))
    if raw.read() != _BGZIP_END:
        raise InputError(f"{path} is a cut bgzip file: its end marker is missing.")
    raw.seek(0)


def _decoded(stream: Any, path: Path) -> Iterator[bytes]:
    block = stream.read(BLOCK)
    encoding = _wide_encoding(block)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    text = (decoder.decode(block).encode() if decoder else block).removeprefix(codecs.BOM_UTF8)
    _check_is_text(text, path)
    yield text
    while block := stream.read(BLOCK):
        yield decoder.decode(block).encode() if decoder else block
    if decoder:
        decoder.decode(b"", final=True)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros: Any = tuple(byte == 0 for byte in start[:4])
    return {(False, True) * 2: "utf-16-le", (True, False) * 2: "utf-16-be"}.get(zeros)


def _check_is_text(start: bytes, path: Path) -> None:
    if not start.strip():
        raise InputError(f"{path} is empty.")
    for pattern, what in _OTHER_FORMATS.items():
        if re.match(pattern, start):
            raise InputError(f"{path} is {what}.")
