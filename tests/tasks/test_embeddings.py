import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset
from safetensors import safe_open
from samples import random_dna, write_fasta

from genomic_hf import Evo2Model, Evo2Tokenizer, embed_sequences
from genomic_hf.launch import memory

RECORDS = {"long": random_dna(403), "=é": random_dna(1, 1), "short": random_dna(50, 2)}
POOLED = {"mean": lambda x: x.mean(0, keepdims=True), "last": lambda x: x[-1:], "none": lambda x: x}


@pytest.fixture
def whole(tiny, monkeypatch):
    """By a hook on one plain pass, as Arc's notebooks take them."""
    monkeypatch.setattr(memory, "CHUNK", 134)
    model, found = Evo2Model.from_pretrained(tiny, dtype=torch.float32), {}
    taps = {"blocks.2.mlp.l3": model.layers[2].mlp.down_proj, "blocks.3": model.layers[3]}
    for name, module in taps.items():
        found[name] = []
        module.register_forward_hook(
            lambda _, x, y, name=name: found[name].append(y[0].reshape(-1, 32).numpy())
        )
    with torch.no_grad():
        for text in RECORDS.values():
            model(torch.tensor([list(text.encode())]))
    return found


@pytest.mark.parametrize("pooling", POOLED)
def test_chunks_and_batches_give_one_whole_pass_in_each_format(pooling, whole, tiny, cli):
    fasta = write_fasta("r.fa", **{name: text.lower() for name, text in RECORDS.items()})
    flags = "--model", tiny, "--fasta", fasta, "--layer", "3,2.mlp.l3", "--pooling", pooling
    cli("embed", *flags, "--output", "e.parquet")
    cli("embed", *flags, "--output", "e.safetensors", "--batch_size", 1)
    dataset = Dataset.from_dict({"dna": list(RECORDS.values())})
    dataset = embed_sequences(dataset, str(tiny), [3, "2.mlp.l3"], pooling=pooling, column="dna")
    table = pq.read_table("e.parquet")
    with safe_open("e.safetensors", "np") as file:
        names = np.repeat(json.loads(file.metadata()["names"]), np.diff(file.get_tensor("offsets")))
        for layer, values in whole.items():
            expected = np.concatenate(list(map(POOLED[pooling], values)))
            for found in (table[layer].to_pylist(), file.get_tensor(layer), list(dataset[layer])):
                assert np.abs(np.vstack(found) - expected).max() < 1e-4 * np.abs(expected).max()
    assert table["name"].to_pylist() == names.tolist()
    assert list(dict.fromkeys(names)) == list(RECORDS)


def test_score_reads_a_record_within_the_context_whole_and_in_chunks(cli, tiny, monkeypatch):
    argv = "score", "--model", tiny, "--fasta", write_fasta("r.fa", r=random_dna(1500))
    whole = float(cli(*argv, "--window", 1500).out.split()[-1])
    monkeypatch.setattr(memory, "CHUNK", 400)
    assert float(cli(*argv).out.split()[-1]) == pytest.approx(whole, abs=1e-5)


def test_a_record_beyond_the_context_gets_a_warning_and_plan_tells_the_longest(cli):
    Path("flags.yaml").write_text("model: demo\nlayer: 0\noutput: e.parquet\n")
    said = cli("embed", "flags.yaml", "--fasta", write_fasta("r.fa", r=random_dna(1025))).err
    assert "trained on 1,024 bases" in said
    # 72 GB less 13.4 of weights and 0.8 of a chunk, over 6 x 2 x 4,096 x 2 bytes a base
    assert "590,000 bases for `score`" in cli("plan", "--model_size", "7b", "--gpu_memory", 80).out


def test_the_tokenizer_warns_once_of_lower_case(recwarn):
    tokenizer = Evo2Tokenizer()
    for text, count in (("ACGT", 0), ("ACgt", 1), ("acgt", 1)):
        tokenizer(text)
        assert sum("lower case" in str(warning.message) for warning in recwarn) == count
