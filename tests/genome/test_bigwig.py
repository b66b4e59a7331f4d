from pathlib import Path

import numpy as np
import pybigtools
import pytest
from samples import write_fasta

from genomic_hf.genome.bigwig import write_bigwig
from genomic_hf.genome.genome import Genome


def test_more_contigs_than_one_index_node_holds():
    genome = Genome.from_fasta(write_fasta("g.fa", **{f"c{i:05}": "AC" for i in range(66_000)}))
    pieces = ((i, 2 * i, np.array([np.nan, i], dtype=np.float32)) for i in range(66_000))
    write_bigwig(Path("t.bw"), genome, pieces)
    with pybigtools.open("t.bw") as track:
        assert len(track.chroms()) == 66_000
        for i in (0, 464, 40_000, 65_999):
            assert list(track.records(f"c{i:05}")) == [(1, 2, i)]


def test_an_error_in_the_stream_is_not_swallowed():
    def pieces():
        yield 0, 0, np.ones(2, dtype=np.float32)
        raise MemoryError

    with pytest.raises(MemoryError):
        write_bigwig(Path("t.bw"), Genome.from_fasta(write_fasta("g.fa", c="ACGT")), pieces())
