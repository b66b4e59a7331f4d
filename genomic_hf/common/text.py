"""Text files as people bring them: compressed or not, in any common encoding and line end."""

from __future__ import annotations

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from genomic_hf.common.errors import InputError

BLOCK = 1 << 20
LONGEST_LINE = 1 << 24
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_OTHER_FORMATS = {
    b"BZh": "a bzip2 file",
    b"\xfd7zXZ": "an xz file",
    b"\x28\xb5\x2f\xfd": "a zstd file",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\x1f\x8b": "compressed twice",
    b"version https://git-lfs": "a Git LFS pointer",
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
    with require_file(path).open("rb") as raw:
        start = raw.peek(16)[:16]
        compressed = start.startswith(b"\x1f\x8b")
        if compressed and start[12:14] == b"BC":
            _check_bgzip_end(raw, path)
        try:
            held = b""
            for block in _decoded(gzip.GzipFile(fileobj=raw) if compressed else raw, path):
                block = held + block
                held = b"\r" if block.endswith(b"\r") else b""  # It may be half of a CRLF.
                if b"\r" in block:
                    block = block.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is a cut or damaged gzip file ({error}).") from None
        except UnicodeError:
            raise InputError(f"{path} is damaged UTF-16 or UTF-32 text.") from None


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line with its number from 1."""
    number, rest = 0, b""
    for block in read_blocks(path):
        *lines, rest = (rest + block).split(b"\n")
        yield from enumerate(lines, number + 1)
        number += len(lines)
        if len(rest) > LONGEST_LINE:
            raise at_line(path, number + 1, f"the line is longer than {LONGEST_LINE:,} bytes")
    if rest:
        yield number + 1, rest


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
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}. Give the text itself, plain or with gzip.")
    if start.lstrip()[:9].lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise InputError(f"{path} is an HTML or XML page, perhaps from a failed download.")
    if b"\0" in start[:4096]:
        raise InputError(f"{path} is a binary file (or a tar archive), not text.")
