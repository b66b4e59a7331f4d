import pytest
import torch
import vortex_cpu
from samples import convert, random_ids, relative_error
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from genomic_hf import (
    Evo2ForCausalLM,
    Evo2ForExonClassification,
    Evo2Model,
    Evo2Tokenizer,
    InputError,
)

SCALED = {"use_interpolated_rotary_pos_emb": True, "rotary_emb_scaling_factor": 32}
FLOAT32_BUFFERS = ("log_poles", "residues", "inv_freq")


@pytest.fixture
def lm(tiny):
    return Evo2ForCausalLM.from_pretrained(tiny, dtype=torch.float32)


@pytest.fixture
def exon_model(tiny):
    return Evo2ForExonClassification.from_pretrained(tiny, dtype=torch.float32, exon_layer=3)


@pytest.mark.parametrize(
    ("config", "lengths"),
    [
        (vortex_cpu.small_config(), (2, 3, 127, 129, 1001)),
        (vortex_cpu.small_config(32, 4, 2, 48, 32, **SCALED), (5, 65, 4099)),
        (vortex_cpu.small_config(96, 11, 3, 112, 6, **SCALED, rotary_emb_base=1e6), (7, 333)),
    ],
)
def test_logits_and_input_gradients_equal_vortex(config, lengths, tmp_path):
    ours = Evo2ForCausalLM.from_pretrained(convert(config, tmp_path), dtype=torch.float32)
    vortex = vortex_cpu.load(config, tmp_path / "model.pt")
    for length in lengths:
        ids = random_ids(2, length)
        embedded = ours.get_input_embeddings()(ids).detach().requires_grad_()
        hook = vortex.embedding_layer.register_forward_hook(lambda *_, x=embedded: x)
        expected, logits = vortex(ids)[0], ours(inputs_embeds=embedded).logits
        hook.remove()
        direction = torch.randn_like(logits)
        gradients = [torch.autograd.grad(y, embedded, direction)[0] for y in (logits, expected)]
        assert relative_error(ours(ids).logits, expected) < 2e-5
        assert relative_error(*gradients) < 1e-4


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("masked", [False, True])
def test_it_is_causal(tiny, attention, masked):
    model = Evo2ForCausalLM.from_pretrained(
        tiny, dtype=torch.float32, attn_implementation=attention
    )
    ids = random_ids(1, 200)
    changed = torch.cat([ids[:, :150], random_ids(1, 50, seed=1)], dim=1)
    first, second = (
        model(x, torch.ones_like(x) if masked else None).logits for x in (ids, changed)
    )
    torch.testing.assert_close(first[:, :150], second[:, :150])
    assert relative_error(first[:, 150:], second[:, 150:]) > 0.1


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_single_runs(lm, exon_model, side):
    tokenizer = Evo2Tokenizer(padding_side=side)
    texts = [tokenizer.decode(random_ids(length, seed=length)) for length in (150, 3, 70)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    for model in (lm, exon_model):
        for text, row, mask in zip(texts, model(**batch).logits, batch.attention_mask, strict=True):
            single = model(**tokenizer(text, return_tensors="pt")).logits[0]
            torch.testing.assert_close(row[mask.bool()], single, atol=1e-4, rtol=1e-4)


def test_exon_logits_are_the_same_from_either_strand_and_in_lower_case(exon_model):
    def logits(text):
        return exon_model(torch.tensor([list(text)])).logits

    torch.testing.assert_close(logits(b"ACGGTNTTAGC"), logits(b"GCTAANACCGT").flip(1))
    torch.testing.assert_close(logits(b"ACGGTNTTAGC"), logits(b"acggtrutAGC"))


def test_cached_generation_equals_the_uncached_pass(lm):
    tokenizer = Evo2Tokenizer()
    batch = tokenizer(["ACGTTGCA" * 20, "GA", "TTAGC" * 7], padding=True, return_tensors="pt")
    torch.manual_seed(0)
    output = lm.generate(
        **batch,
        min_new_tokens=140,
        max_new_tokens=140,
        do_sample=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert output.cache is not None
    for row, cached, padding in zip(
        output.sequences, torch.stack(output.logits, 1), (0, 158, 125), strict=True
    ):
        assert (cached - lm(row[None, padding:-1]).logits[0, -140:]).abs().max() < 1e-4


def test_saving_round_trips_with_tied_weights(lm):
    lm.save_pretrained("saved")
    again = AutoModelForCausalLM.from_pretrained("saved")
    assert again.lm_head.weight is again.model.embed_tokens.weight
    assert torch.equal(again(random_ids(1, 90)).logits, lm(random_ids(1, 90)).logits)


def test_bfloat16_leaves_poles_residues_and_frequencies_in_float32(tiny, lm):
    expected = {k: v.clone() for k, v in lm.state_dict().items() if k.endswith(FLOAT32_BUFFERS)}
    for model in (Evo2ForCausalLM.from_pretrained(tiny, dtype=torch.bfloat16), lm.bfloat16()):
        assert model.lm_head.weight.dtype == torch.bfloat16
        torch.testing.assert_close(
            {k: model.state_dict()[k] for k in expected}, expected, rtol=0, atol=0
        )


def test_blocks_above_the_tap_are_not_loaded_and_arcs_layer_names_work(tiny, lm):
    ids, seen = random_ids(1, 40), []
    lm.model.layers[1].mlp.register_forward_hook(lambda module, inputs, output: seen.append(output))
    states = lm(ids, output_hidden_states=True).hidden_states
    for name, expected in (("blocks.1", states[2]), ("blocks.1.mlp.l3", seen[0])):
        model = Evo2ForExonClassification.from_pretrained(
            tiny, dtype=torch.float32, exon_layer=name
        )
        assert len(model.model.layers) == 2
        torch.testing.assert_close(model.model.features(ids, [model.classifier.tap])[0], expected)
    with pytest.raises(InputError, match="from 0 to 3"):
        Evo2ForExonClassification.from_pretrained(tiny, exon_layer=4)


def test_the_auto_classes_know_evo2_and_demo(tiny):
    for name in (tiny, "demo"):
        assert type(AutoModel.from_pretrained(name)) is Evo2Model
        assert (
            type(AutoModelForTokenClassification.from_pretrained(name)) is Evo2ForExonClassification
        )
        assert AutoTokenizer.from_pretrained(name)("ACgt").input_ids == [65, 67, 103, 116]


def test_float16_warns(tiny):
    with pytest.warns(UserWarning, match="overflow float16"):
        Evo2Model.from_pretrained(tiny, dtype=torch.float16)


def test_the_blocks_compile_without_graph_breaks(lm):
    ids = random_ids(1, 200)
    compiled = torch.compile(lm.requires_grad_(False), fullgraph=True, backend="eager")
    assert relative_error(compiled(ids).logits, lm(ids).logits) < 1e-5


@torch.no_grad()
def test_a_cache_that_is_fed_in_pieces_counts_them_and_gives_the_whole_pass(tiny):
    model, ids = Evo2ForCausalLM.from_pretrained(tiny, dtype=torch.float32), random_ids(2, 400)
    cache, pieces = None, []
    for piece in ids.split([2, 200, 1, 5, 192], dim=1):
        output = model(piece, cache=cache, use_cache=True)
        cache = output.cache
        pieces.append(output.logits)
    assert cache.get_seq_length() == 400
    assert relative_error(torch.cat(pieces, 1), model(ids).logits) < 1e-5
