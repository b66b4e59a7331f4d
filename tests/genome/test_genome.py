import gzip
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from samples import random_dna

from genomic_hf.common import text as textfile
from genomic_hf.common.errors import InputError
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome

RECORDS = {"one": random_dna(333) + "NNNN", "two": random_dna(70, 1)}


def records(content, name="génome file.fa"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    genome = Genome.from_fasta(name)
    return {
        n: genome.fetch(*genome.whole(i)[2:]).tobytes().decode() for i, n in enumerate(genome.names)
    }


def bgzip(data):
    def block(part):
        packed = zlib.compress(part, wbits=-15)
        header = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack(
            "<H", len(packed) + 25
        )
        return header + packed + struct.pack("<II", zlib.crc32(part), len(part))

    return block(data[:100]) + block(data[100:]) + block(b"")


def ragged(seed):
    rng = random.Random(seed)
    return "".join(
        f">{name} a description\n"
        + "".join(base + "\n" * (rng.random() < 0.05) for base in bases)
        + "\n"
        for name, bases in RECORDS.items()
    )


@pytest.mark.parametrize(
    "resave",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: bgzip(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.lower().rstrip(),
        lambda text: text.replace("T", "U").replace("N", "R"),
    ],
)
@pytest.mark.parametrize("block", [16, 17, 1 << 20])
def test_ordinary_forms_give_the_same_bases(resave, block, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK", block)
    assert records(resave(ragged(block))) == RECORDS


def test_a_stale_index_is_ignored_nothing_is_written_beside_the_file_and_edits_are_seen():
    Path("g.fa.fai").write_text("one\t3\t5\t3\t4\n")
    assert records(">one\nACGTA\n", "g.fa") == {"one": "ACGTA"}
    assert records(">one\nACGTC\n", "g.fa") == {"one": "ACGTC"}
    assert sorted(path.name for path in Path().iterdir()) == ["g.fa", "g.fa.fai"]


def test_100_000_contigs():
    found = records("".join(f">c{index}\nACGT{'A' * (index % 3)}\n" for index in range(100_000)))
    assert (len(found), found["c99998"]) == (100_000, "ACGTAA")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (">a\nACGT\n>a\nAC\n", "line 3: duplicate name 'a', first on line 1"),
        (">a\nACGT\nMKVLEE\n", "line 3: .*protein"),
        ("@read\nACGT\n+\nIIII\n", "FASTQ"),
        ("<html><body>Not found", "HTML"),
        ("c\tsource\texon\t1\t9\t.\t+\t.\tx\n", "swapped"),
        ("\n", "empty"),
        (">a\nNNNN\n", "no A, C, G or T"),
        (gzip.compress(ragged(0).encode(), mtime=0)[:-20], "cut short or damaged"),
        (">a\nACGT*ACGT\n", "line 2: .*doubtful place"),
        (bgzip(ragged(0).encode())[:-28], "cut bgzip"),
    ],
)
def test_faults_are_named(content, message):
    with pytest.raises(InputError, match=message):
        records(content)


def test_a_corrupted_file_is_read_or_refused_but_never_crashes():
    rng, refused = random.Random(0), 0
    for seed in range(150):
        content = bytearray(ragged(seed).encode())
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 40])] = rng.choice([b"", b">", b"\n>\n", rng.randbytes(3)])
        try:
            assert set("".join(records(bytes(content)).values())) <= set("ACGTN")
        except InputError:
            refused += 1
    assert 20 < refused < 150


@pytest.mark.parametrize("seed", range(20))
def test_interval_arithmetic_matches_masks(seed):
    rng = np.random.default_rng(seed)
    raw = [np.sort(rng.integers(0, 60, (rng.integers(0, 5), 2))) for _ in range(2)]
    masks = [np.array([any(a <= at < b for a, b in pairs) for at in range(60)]) for pairs in raw]
    first, second = map(iv.merge, raw)
    np.testing.assert_array_equal(first, iv.from_mask(masks[0]))
    np.testing.assert_array_equal(iv.to_mask(first, 7, 41), masks[0][7:41])
    np.testing.assert_array_equal(iv.subtract(first, second), iv.from_mask(masks[0] & ~masks[1]))
    assert iv.covered(first, second).tolist() == [masks[0][a:b].sum() for a, b in second]
    assert iv.count_equal(first, second) == len(set(map(tuple, first)) & set(map(tuple, second)))


def test_a_plain_file_named_gz_is_read():
    assert records(">one\nACGT\n", "g.fa.gz") == {"one": "ACGT"}
