"""A streaming FASTA reader that gives upper-case A, C, G, T and N, or says what is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError
from genomic_hf.common.text import at_line, decode, quoted, read_blocks

LONGEST_HEADER = 1 << 20
_SPACE = b" \t\n\v\f"
_READ_AS = dict(zip("ACGTU", "ACGTT", strict=True)) | dict.fromkeys("NRYSWKMBDHVX", "N")
_TABLE = bytes(ord(_READ_AS.get(chr(b).upper(), "\0")) if b < 128 else 0 for b in range(256))


def clean_bases(text: bytes) -> bytes:
    """Without white space, in upper case, with U as T, IUPAC codes as N and anything else as 0."""
    return text.translate(_TABLE, _SPACE)


def as_bases(text: str, what: str) -> NDArray[np.uint8]:
    """A sequence given as text, read as a FASTA's is."""
    bases = clean_bases(text.encode())
    if b"\0" in bases or not bases:
        wrong = [letter for letter in text if b"\0" in clean_bases(letter.encode())]
        problem = f"holds {wrong[0]!r}, which is not a base" if wrong else "is empty"
        raise InputError(f"{what} {problem}.")
    return np.frombuffer(bases, dtype=np.uint8)


def read_fasta(path: Path) -> Iterator[str | bytes]:
    """Each record's header as `str`, followed by its bases as any number of `bytes` pieces."""
    seen: dict[str, int] = {}
    line, pending, at_line_start = 1, b"", True
    for block in _ending_in_newline(read_blocks(path)):
        block, position, pending = pending + block, 0, b""
        while position < len(block):
            is_header = at_line_start and block[position : position + 1] == b">"
            if is_header or not seen:
                end = block.find(b"\n", position) + 1
                if not end:
                    pending = block[position:]
                    break
                text = block[position:end]
                if is_header:
                    yield _new_header(text, seen, path, line)
                elif text.strip() and not text.startswith((b";", b"#")):
                    raise _not_fasta(text, path, line)
            else:
                end = block.find(b"\n>", position) + 1 or len(block)
                text = block[position:end]
                bases = clean_bases(text)
                if b"\0" in bases:
                    raise _bad_letter(text, path, line)
                yield bases
            line, position, at_line_start = line + text.count(b"\n"), end, text.endswith(b"\n")
        if len(pending) > LONGEST_HEADER:
            raise at_line(path, line, f"no FASTA header ends within {LONGEST_HEADER:,} bytes")
    if not seen:
        raise InputError(f"{path} holds no FASTA record. Are genome and annotation swapped?")


def _ending_in_newline(blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield from blocks
    yield b"\n"


def _new_header(header: bytes, seen: dict[str, int], path: Path, line: int) -> str:
    words = decode(header[1:]).split()
    if not words or not words[0].isprintable():
        raise at_line(path, line, "the header has no readable name")
    if words[0] in seen:
        raise at_line(path, line, f"duplicate name {words[0]!r}, first on line {seen[words[0]]}")
    seen[words[0]] = line
    return " ".join(words)


def _not_fasta(text: bytes, path: Path, line: int) -> InputError:
    if text.startswith(b"@"):
        return at_line(path, line, "this is FASTQ (reads); an assembled genome in FASTA is needed")
    if text.count(b"\t") >= 2 or text.startswith((b"track", b"browser")):
        return at_line(path, line, "this is an annotation, not FASTA; are the two files swapped")
    return at_line(path, line, f"a FASTA record starts with '>', not {quoted(text.strip())}")


def _bad_letter(text: bytes, path: Path, line: int) -> InputError:
    index = next(i for i, byte in enumerate(text) if not _TABLE[byte] and byte not in _SPACE)
    letter = text[index : index + 1]
    row = text[text.rfind(b"\n", 0, index) + 1 :].partition(b"\n")[0]
    if letter != b">" and not set(row.upper()).isdisjoint(b"EFIJLOPQZ"):
        hint = "; this looks like protein, and a DNA genome is needed"
    elif letter == b"*":
        hint = "; some assemblers mark a doubtful place so. Replace it with N, or remove it"
    elif letter in b"-.":
        hint = "; this looks like an alignment, whose gaps would shift every coordinate"
    else:
        hint = "; a line end is missing before a header" if letter == b">" else ""
    return at_line(
        path, line + text.count(b"\n", 0, index), f"{quoted(letter)} is not a base{hint}"
    )
