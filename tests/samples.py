"""Small models, sequences and flags that many tests share."""

import json
import re
from pathlib import Path

import numpy as np
import torch
import vortex_cpu
import yaml
from forked import command
from safetensors.torch import load_file

from genomic_hf.genome.genome import Genome
from genomic_hf.genome.labels import EXAMPLE_FASTA

ROOT = Path(__file__).parents[1]
TINY = vortex_cpu.small_config(32, 4, 2, 48, 4)
LIBRARY_NOISE = re.compile(r".*(?:\wWarning|WARNING|LOAD REPORT|\[transformers\]|site-packages).*")
SPLITS = (
    *("--chromosomes", "chr1_a:1-3000", "--eval_chromosomes", "chr1_d:1-2500"),
    *("--test_chromosomes", "chr1_e:1-2500", "--window", 128),
)


class Unlisted:
    def __reduce__(self):
        return Path.touch, (Path("it ran"),)


def write_arc_files(config, folder):
    # Vortex cannot build an FP8 model here, and the file holds the scales either way.
    vortex_cpu.write_checkpoint(config | {"use_fp8_input_projections": False}, folder / "model.pt")
    (folder / "model.yml").write_text(yaml.safe_dump(config))
    return folder / "model.pt", folder / "model.yml"


def convert(config, folder):
    checkpoint, settings = write_arc_files(config, folder)
    command("convert", checkpoint, folder / "converted", "--config", settings)
    return folder / "converted"


def random_ids(*shape, seed=0):
    draws = torch.randint(4, shape, generator=torch.Generator().manual_seed(seed))
    return torch.tensor(list(b"ACGT"))[draws]


def random_dna(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGT"), length))


def reverse_complement(text):
    return text.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def example_bases(name, start, end):
    genome = Genome.from_fasta(EXAMPLE_FASTA)
    origin = genome.whole(genome.index_of[name]).start
    return genome.fetch(origin + start, origin + end).tobytes().decode()


def write_fasta(path, **records):
    Path(path).write_text("".join(f">{name}\n{bases}\n" for name, bases in records.items()))
    return Path(path)


def relative_error(ours, reference):
    return ((ours.double() - reference.double()).norm() / reference.double().norm()).item()


def read_json(*path):
    return json.loads(Path(*path).read_text())


def weights_in(folder):
    (file,) = Path(folder).glob("*model.safetensors")
    return load_file(file)


def largest_difference(first, second):
    first, second = weights_in(first), weights_in(second)
    assert first.keys() == second.keys()
    return max((first[key].double() - second[key].double()).abs().max().item() for key in first)


def stirred(model):
    """LoRA starts at zero, where half its gradients vanish and any base gives the same result."""
    torch.manual_seed(1)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return model


def contents(folder):
    """Every file below a folder, with its bytes."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
