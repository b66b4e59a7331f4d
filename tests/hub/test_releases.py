"""The download path, with a small file served in place of a release."""

import csv
import hashlib
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import forked
import pytest
import torch
import vortex_cpu
from huggingface_hub import constants
from samples import SPLITS, TINY, random_ids, read_json, write_arc_files
from torch.nn import functional as F

from genomic_hf import Evo2ForCausalLM, InputError
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.common.files import ASSETS
from genomic_hf.hub import download


@pytest.fixture
def release(tmp_path, hub, monkeypatch):
    content = write_arc_files(TINY, tmp_path)[0].read_bytes()
    parts = {"evo2_7b.pt.part0": content[:70_001], "evo2_7b.pt.part1": content[70_001:]}
    files = [
        {"name": n, "size": len(c), "sha256": hashlib.sha256(c).hexdigest()}
        for n, c in parts.items()
    ]
    shape = {
        "blocks": "SMLA",
        "hidden_size": 32,
        "heads": 2,
        "intermediate_size": 48,
        "filter_groups": 4,
    }
    small = replace(
        RELEASES["evo2_7b"], files=files, tensor_bytes=len(content), rotary_scaling=1, **shape
    )
    hub.repos[small.repo] = parts
    monkeypatch.setitem(RELEASES, "evo2_7b", small)
    monkeypatch.setenv("GENOMIC_HF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home" / "hub"))
    return small


def with_release(release, hub_cache, *argv):
    RELEASES[release.name], constants.HF_HUB_CACHE = release, hub_cache
    forked.command(*argv)


def test_the_pinned_revision_is_downloaded_and_converted_once(release, hub, tiny):
    for name in ("arcinstitute/evo2_7b", "evo2_7b"):
        model = Evo2ForCausalLM.from_pretrained(name)
    assert hub.downloads == [(release.repo, release.revision, f["name"]) for f in release.files]
    ids = random_ids(1, 40)
    assert torch.equal(model(ids).logits, Evo2ForCausalLM.from_pretrained(tiny)(ids).logits)
    assert model.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda c: c[:-1], "bytes, not"), (lambda c: c[::-1], "SHA-256")]
)
def test_a_damaged_download_is_refused(release, hub, damage, message):
    files = hub.repos[release.repo]
    files["evo2_7b.pt.part1"] = damage(files["evo2_7b.pt.part1"])
    with pytest.raises(InputError, match=message):
        Evo2ForCausalLM.from_pretrained("evo2_7b")
    assert not [path for path in Path("cache/models").iterdir() if path.is_dir()]


def test_one_disk_must_hold_the_download_and_the_converted_model(release, hub, monkeypatch):
    room = SimpleNamespace(free=1.5 * release.tensor_bytes)
    monkeypatch.setattr("shutil.disk_usage", lambda path: room)
    with pytest.raises(InputError, match="downloaded and converted"):
        Evo2ForCausalLM.from_pretrained("evo2_7b")
    assert hub.downloads == []


def test_a_broken_transfer_is_tried_again_and_then_named(release, monkeypatch):
    faults, stock = [RuntimeError("CAS service error")] * 5, download.hf_hub_download

    def breaking(*args, **options):
        if faults:
            raise faults.pop()
        return stock(*args, **options)

    monkeypatch.setattr(download, "hf_hub_download", breaking)
    monkeypatch.setattr(download, "_RETRY_PAUSES", (0, 0))
    with pytest.raises(InputError, match=r"Cannot download .* CAS service error"):
        Evo2ForCausalLM.from_pretrained("evo2_7b")
    assert len(faults) == 2
    assert Evo2ForCausalLM.from_pretrained("evo2_7b").config.release == "evo2_7b"


def test_every_release_is_pinned():
    assert all(re.fullmatch("[0-9a-f]{40}", each.revision) for each in RELEASES.values())


def test_a_file_that_arcs_package_joined_is_reused(release, hub):
    Path("home").mkdir()
    Path("model.pt").rename("home/evo2_7b.pt")
    assert Evo2ForCausalLM.from_pretrained("evo2_7b").config.release == "evo2_7b"
    assert hub.downloads == []


def test_one_rank_converts_and_own_data_defaults_to_the_7b(release, hub):
    data = (
        "--fasta",
        ASSETS / "example/genome.fa.gz",
        "--annotation",
        ASSETS / "example/annotation.gff3.gz",
    )
    argv = ("train", *data, *SPLITS, "--max_steps", 1)
    result = forked.run(release, constants.HF_HUB_CACHE, *argv, function=with_release, ranks=2)
    assert result.err.count("Downloading arcinstitute/evo2_7b") == 1
    assert read_json("outputs/lora/adapter_config.json")["base_model_name_or_path"] == release.repo


def test_mistakes_are_reported_before_any_download(release, hub, cli):
    for mistake in (("--chromosomes", "chr9"), ("--target_modules", "nope"), ("--layer", 99)):
        cli("train", "--model_size", "7b", *mistake, status=2)
    assert hub.downloads == []


def test_a_release_that_needs_fp8_keeps_its_scales(release, monkeypatch):
    monkeypatch.setitem(RELEASES, "evo2_7b", replace(release, needs_fp8=True))
    assert list(Evo2ForCausalLM.from_pretrained("evo2_7b").config.fp8_scales) == ["0", "1", "2"]
    needing = {name for name, each in RELEASES.items() if each.needs_fp8} - {"evo2_7b"}
    assert needing == {"evo2_1b_base", "evo2_20b", "evo2_40b", "evo2_40b_base"}


def test_verify_passes_at_vortexs_values_and_fails_away_from_them(release, cli, monkeypatch):
    vortex, scores = vortex_cpu.load(TINY, "model.pt"), []
    with (ASSETS / "arc" / "prompts.csv").open(encoding="utf-8-sig") as file, torch.no_grad():
        for row in csv.DictReader(file):
            ids = torch.tensor(list(row["Sequence"].encode()))
            logits = vortex(ids[None])[0][0, :-1]
            scores.append(
                [
                    F.cross_entropy(logits, ids[1:]),
                    100 * (logits.argmax(1) == ids[1:]).float().mean(),
                ]
            )
    loss, accuracy = torch.tensor(scores).mean(0).tolist()
    for loss_shift, accuracy_shift, status in ((0, 0, 0), (0.02, 0, 1), (0, 0.6, 1)):
        published = {
            "reference_loss": loss + loss_shift,
            "reference_accuracy_percent": accuracy + accuracy_shift,
        }
        monkeypatch.setitem(RELEASES, "evo2_7b", replace(release, **published))
        offloading = () if status else ("--max_memory", 1e-6)
        said = cli("verify", "evo2_7b", *offloading, status=status).out
        assert ("PASS", "FAIL")[status] in said
    assert "no reference loss" in cli("verify", "demo", status=2).err
