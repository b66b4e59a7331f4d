"""What can be shown of GPUs and of spread models without a GPU."""

from pathlib import Path

import pybigtools
import pytest
import torch
from samples import contents, example_bases, write_fasta

from genomic_hf import Evo2Model, InputError
from genomic_hf.launch import devices
from genomic_hf.launch.placement import spread


def probabilities(folder):
    with pybigtools.open(f"{folder}/exon_probability.bw") as track:
        return track.values("a", fillna=None)


@pytest.mark.parametrize(
    "argv",
    [
        "predict {} --output_dir out",
        "score --model demo --output out/s.tsv",
        "embed --model demo --output out/e.parquet",
    ],
)
def test_offloaded_layers_give_the_same_results(argv, trained, cli):
    argv = [*argv.format(trained).split(), "--fasta", "g.fa"]
    write_fasta("g.fa", a=example_bases("chr1_e", 0, 300))
    cli(*argv)
    whole = contents(Path("out").rename("whole"))
    assert "on disk" in cli(*argv, "--max_memory", 5e-4).err
    spread_out = contents("out")
    if "predict" in argv:  # An adapter is folded only into weights that are at hand.
        del whole["exon_probability.bw"], spread_out["exon_probability.bw"]
        assert probabilities("out") == pytest.approx(probabilities("whole"), abs=1e-5)
    assert spread_out == whole


def test_blocks_fill_the_gpus_in_order_and_then_the_host():
    assert spread(5, 10, {0: 35, 1: 35, "cpu": 99}) == [0, 0, 0, 1, 1]
    assert spread(7, 10, {0: 25, 1: 25, "cpu": 35}) == [0, 1, 1, "cpu", "cpu", "cpu", "disk"]


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="one for each GPU"):
        devices.device_kind()


def test_a_gpu_that_torch_cannot_use_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(devices, "NVIDIA_DRIVER", Path())
    for shown, count in (("", 0), ("0", 1)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
        devices._warn_of_idle_gpu.__wrapped__()
        assert capsys.readouterr().err.count("cannot use it") == count


@pytest.mark.parametrize("quantize", ["int8", "nf4"])
def test_an_input_on_another_device_than_a_quantised_layer_is_named(quantize):
    layer = Evo2Model.from_pretrained("demo", quantize=quantize).layers[0].mlp.up_proj
    with pytest.raises(InputError, match="input is on meta"):
        layer(torch.empty(1, 3, 64, device="meta"))
