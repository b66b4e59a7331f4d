import pytest
import torch
from peft import AutoPeftModelForTokenClassification, LoraConfig, PeftModel, get_peft_model
from samples import convert, random_ids, relative_error, stirred
from transformers import AutoModelForTokenClassification
from vortex_cpu import small_config

from genomic_hf import Evo2ForExonClassification, Evo2PeftModel, InputError

IDS = random_ids(2, 70)
LABELS = IDS.eq(ord("G")).long()


def base(folder, **options):
    torch.manual_seed(0)
    options = {"dtype": torch.float32, "exon_layer": 3} | options
    return Evo2ForExonClassification.from_pretrained(folder, **options)


def gradients(model):
    model.zero_grad()
    torch.manual_seed(2)
    model.train()(input_ids=IDS, labels=LABELS).loss.backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("quantize", [None, "int8", "nf4"])
@pytest.mark.parametrize("fp8", [False, True])
def test_every_adapter_gets_a_gradient_even_after_evaluation(fp8, quantize, tmp_path):
    folder = convert(small_config(64, 4, 2, 128, use_fp8_input_projections=fp8), tmp_path)
    model = stirred(Evo2PeftModel(base(folder, dtype=torch.bfloat16, quantize=quantize)))
    with torch.no_grad():
        model.eval()(input_ids=IDS)
    found = gradients(model)
    assert sum("lora_" in name for name in found) == 2 * (3 * 5 + 7)
    assert all("lora_" in name or "classifier" in name for name in found)
    assert all(gradient.abs().max() > 0 for gradient in found.values())
    packed = {name for name, p in model.named_parameters() if not p.is_floating_point()}
    assert len(packed) == (22 - 3 * fp8 if quantize else 0)
    assert all(name.endswith("_proj.base_layer.weight") for name in packed)


@pytest.mark.parametrize(("quantize", "error"), [("int8", 0.02), ("nf4", 0.12)])
def test_each_quantised_projection_stays_near_the_exact_one(quantize, error, tmp_path):
    folder = convert(small_config(64, 4, 2, inner_mlp_size=176), tmp_path)  # not in blocks of 64
    exact, rough = base(folder), base(folder, quantize=quantize)
    for name, projection in exact.model.named_modules():
        if name.endswith("_proj"):
            x = torch.randn(1, 50, projection.in_features)
            found = relative_error(rough.model.get_submodule(name)(x), projection(x))
            assert found < error
            assert (found == 0) == (quantize == "nf4" and name.endswith("down_proj"))


def test_int8_survives_activations_beyond_float16(tiny):
    projection = base(tiny, quantize="int8").model.layers[0].mlp.down_proj
    x = torch.randn(1, 9, 48)
    assert relative_error(projection(x * 2.0**50), projection(x) * 2.0**50) < 1e-3


def test_our_lora_pass_is_stock_pefts(tiny):
    config = LoraConfig(
        r=4, task_type="TOKEN_CLS", target_modules=["in_proj", "q_proj", "down_proj"]
    )
    ours, stock = stirred(Evo2PeftModel(base(tiny), config)), get_peft_model(base(tiny), config)
    stock.load_state_dict(ours.state_dict())
    for module in stock.modules():  # Our pass would be compared with itself.
        assert "forward" not in vars(module)
    torch.testing.assert_close(gradients(ours), gradients(stock))
    with torch.no_grad():
        torch.testing.assert_close(
            ours.eval()(input_ids=IDS).logits, stock.eval()(input_ids=IDS).logits
        )
        with ours.disable_adapter():
            torch.testing.assert_close(ours(input_ids=IDS).logits, base(tiny)(IDS).logits)


def test_activation_checkpointing_leaves_gradients_unchanged_with_dropout(tiny):
    model = stirred(Evo2PeftModel(base(tiny)))
    plain, passes = gradients(model), []
    model.activation_checkpointing_enable()
    model.get_base_model().model.layers[0].pre_norm.register_forward_hook(
        lambda *_: passes.append(1)
    )
    torch.testing.assert_close(gradients(model), plain)
    assert len(passes) == 2


def test_a_target_that_matches_nothing_is_an_error(tiny):
    with pytest.raises(InputError, match="q_proj matches nothing"):
        Evo2PeftModel(base(tiny, exon_layer=2), LoraConfig(target_modules=["in_proj", "q_proj"]))


@pytest.mark.parametrize("layer", ["blocks.3", "blocks.1.mlp.l3"])
def test_a_saved_adapter_loads_every_way_with_the_same_logits(tiny, layer):
    model = stirred(Evo2PeftModel(base(tiny, exon_layer=layer))).eval()
    expected = model(input_ids=IDS).logits
    model.save_pretrained("adapter")
    model.merge_and_unload().save_pretrained("merged")
    for loaded in (
        Evo2PeftModel.from_pretrained("adapter", dtype=torch.float32),
        PeftModel.from_pretrained(base(tiny), "adapter"),
        AutoPeftModelForTokenClassification.from_pretrained("adapter", dtype=torch.float32),
        AutoModelForTokenClassification.from_pretrained("adapter", dtype=torch.float32),
        AutoModelForTokenClassification.from_pretrained("merged"),
    ):
        torch.testing.assert_close(loaded(input_ids=IDS).logits, expected)


def test_a_different_base_is_refused_even_by_stock_peft(tiny):
    Evo2PeftModel(base(tiny)).save_pretrained("adapter")
    other = base(tiny)
    other.model.layers[0].pre_norm.weight.data[0] += 0.01
    other.save_pretrained("other")
    with pytest.raises(InputError, match="different base"):
        Evo2PeftModel.from_pretrained("adapter", base_model="other")
    with pytest.raises(InputError, match="different base"):
        PeftModel.from_pretrained(base("other"), "adapter")
