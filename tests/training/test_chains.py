"""One run's result is the next one's start."""

from pathlib import Path

import pytest
import torch
from samples import SPLITS, random_ids, read_json, weights_in

from genomic_hf import Evo2ForCausalLM, Evo2ForExonClassification

IDS = random_ids(1, 80)


def test_train_goes_on_from_a_next_base_adapter_or_its_merged_model(cli):
    cli("train-lm", *SPLITS, "--max_steps", 2, "--learning_rate", 0.01, "--output_dir", "lm")
    cli("merge", "lm", "whole")
    adapted, whole, demo = (
        Evo2ForCausalLM.from_pretrained(name)(IDS).logits for name in ("lm", "whole", "demo")
    )
    torch.testing.assert_close(whole, adapted, atol=1e-3, rtol=0)
    assert not torch.allclose(whole, demo, atol=0.1)

    still = "train", *SPLITS, "--layer", 1, "--max_steps", 1, "--learning_rate", 0
    for start in ("lm", "whole"):
        cli(*still, "--model", start, "--feature", "CDS", "--output_dir", f"after-{start}")
        card = Path(f"after-{start}/README.md").read_text()
        assert "coding sequence" in card
        assert "| learning_rate | 0" in card
        assert "not Arc" in card
        assert "not Arc" in Path(f"after-{start}/report.html").read_text()
    before, after = weights_in("lm"), weights_in("after-lm")
    kept = [key for key in after if "lora_" in key]
    assert len(kept) == 2 * 2 * 5
    assert all(torch.equal(after[key], before[key]) for key in kept)
    assert read_json("after-lm/adapter_config.json")["base_model_name_or_path"] == "demo"
    assert "merge it first" in cli(*still, "--model", "lm", "--lora_rank", 4, status=2).err


@pytest.mark.parametrize("kind", ["adapter", "head"])
def test_a_merged_exon_model_predicts_what_its_parts_did(kind, trained, cli):
    if kind == "head":
        cli("train-head", *SPLITS, "--max_steps", 2, "--layer", 1, "--output_dir", "head")
    parts = trained if kind == "adapter" else "head"
    cli("merge", parts, "whole")
    first, second = (Evo2ForExonClassification.from_pretrained(x) for x in (str(parts), "whole"))
    torch.testing.assert_close(second(IDS).logits, first(IDS).logits, atol=1e-4, rtol=0)
    assert second.config.exon_calibration == first.config.exon_calibration
    assert "nothing to merge" in cli("merge", "whole", "again", status=2).err
