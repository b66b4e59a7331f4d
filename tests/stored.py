"""The small runs whose results are kept from each release, in tests/released."""

import torch

import genomic_hf as g

DATA = (
    *("--chromosomes", "chr1_a:1-60000", "--eval_chromosomes", "chr1_d:1-6000"),
    *("--test_chromosomes", "chr1_e:1-3000", "--window", 128),
)
STEPS = ("--max_steps", 4, "--save_steps", 2, "--eval_steps", 2)
RUNS = {
    "adapter": ("train", *DATA, *STEPS, "--layer", 1, "--lora_rank", 2),
    "head": ("train-head", *DATA, *STEPS, "--layer", 1),
    "next_base": ("train-lm", *DATA, *STEPS, "--lora_rank", 1),
}
EMBEDDING = "embedding_cache"


def embedded_rows(cache):
    windows = g.load_exon_dataset(chromosomes="chr1_a:1-3000", window=128)["train"]
    rows = g.embed_dataset(windows, "demo", 1, positions_per_window=2, embedding_cache=cache)
    return torch.cat([row["embeddings"] for row in rows])
