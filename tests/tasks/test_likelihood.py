import pytest
import torch
import vortex_cpu
from samples import TINY, random_dna, reverse_complement, write_fasta

RECORDS = {
    "a": random_dna(60),
    "b": random_dna(7, 1) + "NN" + random_dna(9, 2),
    "one": "A",
    "none": "",
}


@pytest.fixture
def likelihoods(tiny):
    vortex = vortex_cpu.load(TINY, tiny.parent / "model.pt")

    def of(text):
        ids = torch.tensor(list(text.encode()))
        values = vortex(ids[None])[0][0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        return values[ids[1:] != ord("N")].detach()

    return of


def scores(cli, tiny, *flags):
    table = cli("score", "--model", tiny, "--fasta", write_fasta("r.fa", **RECORDS), *flags).out
    return {name: value for name, _, value in map(str.split, table.splitlines()[1:])}


def test_scores_are_vortexs_on_one_strand_or_both(cli, tiny, likelihoods):
    plain, both = scores(cli, tiny), scores(cli, tiny, "--both_strands")
    for name in "ab":
        plus, minus = (
            likelihoods(t).mean().item() for t in (RECORDS[name], reverse_complement(RECORDS[name]))
        )
        assert (float(plain[name]), float(both[name])) == pytest.approx(
            (plus, (plus + minus) / 2), abs=1e-4
        )
    assert (plain["one"], plain["none"]) == ("NA", "NA")


def test_a_long_record_is_scored_in_overlapping_windows(cli, tiny, likelihoods):
    text = RECORDS["a"]
    parts = likelihoods(text[:32]), likelihoods(text[16:48])[-16:], likelihoods(text[28:])[-12:]
    assert float(scores(cli, tiny, "--window", 32)["a"]) == pytest.approx(
        torch.cat(parts).mean().item(), abs=1e-4
    )
