import io
import math
import pickle
import sys
import types
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from samples import TINY, Unlisted, random_ids, read_json, relative_error, write_arc_files

from genomic_hf import Evo2Config, Evo2ForCausalLM
from genomic_hf.architecture.releases import RELEASES
from genomic_hf.hub import convert
from genomic_hf.hub.arc_layout import arc_layout

BLOB = "blocks.0.projections._extra_state"


def nested(value):
    torch.save(value, blob := io.BytesIO())
    return blob


@pytest.fixture
def arc(tmp_path):
    return write_arc_files(TINY, tmp_path)


def edit(path, change):
    with torch.serialization.safe_globals([io.BytesIO]):
        state = torch.load(path, weights_only=True)
    change(state)
    torch.save(state, path)


def logits(folder, **options):
    return Evo2ForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)(
        random_ids(1, 50)
    ).logits


@pytest.mark.parametrize(
    "release", [r for r in RELEASES.values() if r.files[0]["sha256"]], ids=lambda r: r.name
)
def test_expected_keys_add_up_to_each_release_and_fill_the_model(release):
    config = Evo2Config(**release.settings())
    layout = arc_layout(config)
    stored_wide = ["log_poles", "residues"]
    stored_wide += {"20b": ["inv_freq", "projections.weight"], "40b": ["inv_freq", "scale"]}.get(
        release.name[5:8], []
    )
    keys = [*layout, "embedding_layer.weight"]  # unembed.weight is stored too
    size = sum(
        math.prod(layout[k].shape) * (4 if k.endswith(tuple(stored_wide)) else 2) for k in keys
    )
    assert (len(keys), size) == (release.tensors, release.tensor_bytes)
    with torch.device("meta"):
        wanted = {k: v.shape for k, v in Evo2ForCausalLM(config).state_dict().items()}
        made = {
            k: v.shape for e in layout.values() for k, v in e.convert(torch.empty(e.shape)).items()
        }
    assert made | {"lm_head.weight": made["model.embed_tokens.weight"]} == wanted


def test_split_files_views_and_many_shards_give_the_same_model(arc, tiny, cli, monkeypatch):
    def as_view(state):
        weight = state["blocks.1.mlp.l1.weight"]
        state["blocks.1.mlp.l1.weight"] = torch.cat([-weight, weight], 1)[:, weight.shape[1] :]

    edit(arc[0], as_view)
    content = arc[0].read_bytes()
    arc[0].unlink()
    Path("model.pt.part0").write_bytes(content[:100_001])
    Path("model.pt.part1").write_bytes(content[100_001:])
    monkeypatch.setattr(convert, "SHARD_BYTES", 30_000)
    cli("convert", "model.pt.part0", "out", "--config", arc[1])
    assert len(list(Path("out").glob("*.safetensors"))) > 3
    assert torch.equal(logits("out"), logits(tiny))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("blocks.2.filter.residues"), "1 missing: blocks.2.filter.residues"),
        (lambda s: s.update({"blocks.9.x": torch.ones(1)}), "1 unknown: blocks.9.x"),
        (lambda s: s.update({"norm.scale": torch.ones(5)}), "norm.scale is (5,), not (32,)"),
        (lambda s: s.update({"norm.scale": Unlisted()}), "outside the allow-list"),
        (lambda s: s.update({BLOB: nested(Unlisted())}), "outside the allow-list"),
        (None, "cut short"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(arc, cli, change, message):
    if change:
        edit(arc[0], change)
    else:
        arc[0].write_bytes(arc[0].read_bytes()[:-9000])
    assert message in cli("convert", arc[0], "out", "--config", arc[1], status=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["model.pt", "model.yml"]


def test_transformer_engines_recipes_load_as_inert_stand_ins(arc, cli, tiny, monkeypatch):
    import enum
    from typing import NamedTuple

    module = types.ModuleType("transformer_engine.common.recipe")
    module._FormatHelper = NamedTuple("_FormatHelper", [("max_fwd", float), ("max_bwd", float)])
    module.Format = enum.Enum("Format", {"HYBRID": module._FormatHelper(448, 57344)})
    module.DelayedScaling = type("DelayedScaling", (), {})
    for name in ("_FormatHelper", "Format", "DelayedScaling"):
        getattr(module, name).__module__ = module.__name__
    recipe = module.DelayedScaling()
    recipe.fp8_format = module.Format.HYBRID
    with monkeypatch.context() as patch:
        for name in ("transformer_engine", "transformer_engine.common", module.__name__):
            patch.setitem(sys.modules, name, module)
        edit(
            arc[0], lambda s: s.update({BLOB: nested({"recipe": recipe}), "x._extra_state": recipe})
        )
    cli("convert", arc[0], "out", "--config", arc[1])
    assert torch.equal(logits("out"), logits(tiny))


def test_free_disk_is_checked_and_a_folder_is_not_overwritten(arc, cli, monkeypatch):
    assert "already exists" in cli("convert", arc[0], ".", "--config", arc[1], status=2).err
    monkeypatch.setattr("shutil.disk_usage", lambda path: types.SimpleNamespace(free=1000))
    assert "1.0 kB free" in cli("convert", arc[0], "out", "--config", arc[1], status=2).err


def test_another_architecture_is_refused(arc, cli):
    arc[1].write_text(yaml.safe_dump(TINY | {"interleave": False}))
    assert (
        "interleave must be True" in cli("convert", arc[0], "out", "--config", arc[1], status=2).err
    )


def test_fp8_is_used_only_if_the_yaml_asks_and_the_file_holds_scales(arc, cli, tiny):
    arc[1].write_text(yaml.safe_dump(TINY | {"use_fp8_input_projections": True}))
    cli("convert", arc[0], "fp8", "--config", arc[1])
    assert read_json(tiny, "config.json")["fp8_scales"] is None
    assert read_json("fp8/config.json")["fp8_scales"]["0"][0] == 448 / 8
    assert 1e-2 < relative_error(logits("fp8"), logits(tiny)) < 0.3
    with pytest.warns(UserWarning, match="chance"):
        assert torch.equal(logits("fp8", fp8="off"), logits(tiny))
    edit(arc[0], lambda state: [state.pop(key) for key in list(state) if "_extra_state" in key])
    assert "no FP8 scales" in cli("convert", arc[0], "plain", "--config", arc[1]).err
    assert torch.equal(logits("plain"), logits(tiny))


def test_a_7b_shape_never_uses_fp8():
    import vortex_cpu

    from genomic_hf.hub.vortex_config import read_vortex_config

    for layers, wanted in ((32, False), (33, True)):
        settings = vortex_cpu.small_config(4096, layers, use_fp8_input_projections=True)
        Path("big.yml").write_text(yaml.safe_dump(settings))
        assert read_vortex_config(Path("big.yml"))[1] is wanted


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_checkpoint_that_was_zipped_again_gives_the_same_model(arc, tiny, cli, compression):
    with zipfile.ZipFile(arc[0]) as old, zipfile.ZipFile("again.pt", "w", compression) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    cli("convert", "again.pt", "out", "--config", arc[1])
    assert torch.equal(logits("out"), logits(tiny))


def test_transformer_engine_2s_plain_pickles_give_their_scales_and_run_nothing(arc, cli):
    def as_bytes(value):
        return torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)

    def as_version_2(state):
        for key, blob in state.items():
            if isinstance(blob, io.BytesIO):
                blob.seek(0)
                state[key] = as_bytes(torch.load(blob))

    arc[1].write_text(yaml.safe_dump(TINY | {"use_fp8_input_projections": True}))
    cli("convert", arc[0], "first", "--config", arc[1])
    edit(arc[0], as_version_2)
    cli("convert", arc[0], "second", "--config", arc[1])
    first, second = (read_json(x, "config.json")["fp8_scales"] for x in ("first", "second"))
    assert first == second != {}
    edit(arc[0], lambda state: state.update({BLOB: as_bytes(Unlisted())}))
    assert "allow-list" in cli("convert", arc[0], "third", "--config", arc[1], status=2).err
    assert not Path("it ran").exists()
