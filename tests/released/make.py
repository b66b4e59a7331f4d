"""Write what a release stores and offers into a folder, for test_released.py to hold later code to.

Run it with the release's checkout, and that checkout's tests, first on the path:

    PYTHONPATH=RELEASE:RELEASE/tests python make.py FOLDER
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from interface import describe_interface
from safetensors.torch import save_file
from samples import TINY, convert, example_bases, random_ids, weights_in, write_fasta
from stored import EMBEDDING, RUNS, embedded_rows

import genomic_hf as g
from genomic_hf.cli import main


def run(*argv):
    main(list(map(str, argv)))


def store():
    convert(TINY, Path())
    for name, argv in RUNS.items():
        run(*argv, "--output_dir", name)
    run(*RUNS["adapter"], "--model", "converted", "--output_dir", "tuned")
    g.Evo2PeftModel.from_pretrained("tuned").merge_and_unload().save_pretrained("merged")
    shutil.copytree("adapter/checkpoint-2", "unfinished/checkpoint-2")
    record = json.loads(Path("adapter/run.json").read_text()) | {"status": "running"}
    Path("unfinished/run.json").write_text(json.dumps(record, indent=2))


@torch.no_grad()
def numbers():
    ids, found = random_ids(1, 80), {}
    for name in ("adapter", "head", "merged"):
        model = g.Evo2ForExonClassification.from_pretrained(name, dtype=torch.float32)
        found[name] = model(ids).logits
    for name in ("converted", "next_base"):
        model = g.Evo2ForCausalLM.from_pretrained(name, dtype=torch.float32)
        found[name] = model(ids).logits[..., list(b"ACGT")]
    found["embeddings"] = embedded_rows(EMBEDDING)
    return {name: value.contiguous() for name, value in found.items()}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.chdir(tempfile.mkdtemp())
    store()
    assert any(value.any() for key, value in weights_in("adapter").items() if "lora_B" in key)
    target.mkdir()
    save_file(numbers(), target / "numbers.safetensors")
    write_fasta("new.fa", new=example_bases("chr1_e", 0, 6000))
    run("predict", "adapter", "--fasta", "new.fa")
    shutil.copy("predictions/exons.bed", target)
    bulky = shutil.ignore_patterns("checkpoint-*", "report.html", "*.lock")
    for name in (*RUNS, "converted", "merged", EMBEDDING):
        shutil.copytree(name, target / name, ignore=bulky)
    shutil.copytree("unfinished", target / "unfinished")
    (target / "interface.json").write_text(json.dumps(describe_interface(), indent=1) + "\n")
