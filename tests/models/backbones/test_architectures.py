"""Tiny models of many architectures: each equals its own output, with words removed too, or is refused with a cause."""

import numpy as np
import pytest
import torch
import transformers

import heedmap
from tests.cases.seq2seq import SOURCE, byte_bpe

QUESTION = "The bridge today"
SIZES = {
    **dict.fromkeys(
        ("hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embedding_size", "word_embed_proj_dim"), 16
    ),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"), 16),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "encoder_layers", "decoder_layers", "n_layer", "n_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads"), 2),
    **dict.fromkeys(("n_head", "n_heads", "num_decoder_layers"), 2),
    **dict.fromkeys(("head_dim", "d_kv", "d_head"), 8),
    **dict.fromkeys(("initializer_range", "init_std"), 0.3),
    "num_key_value_heads": 1,
    "d_inner": 16,
    "pooler_hidden_size": 16,
}
TOKENS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "num_labels": 2}
HYBRID = ["conv", "conv", "conv", "full_attention"]
CHANGES = {
    "longformer": {"attention_window": [4, 4], "sep_token_id": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "gptj": {"rotary_dim": 4},
    "mistral": {"sliding_window": 3},
    "gemma2": {"sliding_window": 3, "attn_logit_softcapping": 0.5},
    "lfm2": {"num_hidden_layers": 4, "layer_types": HYBRID},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 1},
    "funnel": {"block_sizes": [1, 1], "num_decoder_layers": 1},
    "modernbert": {"cls_token_id": 0, "sep_token_id": 2, "local_attention": 4},
    "longt5": {"local_radius": 2},
    "mamba": {"state_size": 4},
}
HEADS = {
    "AutoModelForSequenceClassification": "bert roberta distilbert albert electra deberta-v2 mpnet modernbert xlnet "
    "longformer gpt2 llama bart t5 convbert funnel",
    "AutoModelForQuestionAnswering": "bert xlm-roberta longformer xlnet bart t5",
    "AutoModelForCausalLM": "gpt2 gpt_neo gptj gpt_neox opt bloom llama mistral qwen3 gemma2 phi mixtral gpt_oss lfm2 "
    "mamba openai-gpt",
    "AutoModelForSeq2SeqLM": "t5 longt5 bart mbart marian pegasus m2m_100",
}
MODELS = [(head, kind) for head, kinds in HEADS.items() for kind in kinds.split()]


def tiny(head, kind, tokenizer=None, **changes):
    tokenizer = tokenizer or byte_bpe()
    usual = transformers.AutoConfig.for_model(kind)
    settings = {name: size for name, size in SIZES.items() if name in usual.to_dict()} | TOKENS
    settings |= {"decoder_start_token_id": 2} if usual.is_encoder_decoder else {}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), **settings | CHANGES.get(kind, {}) | changes
    )
    torch.manual_seed(0)
    return getattr(transformers, head).from_config(config).eval().requires_grad_(False), tokenizer


def stock_score(network, encoded, result, written):
    """The explained score, from the library's own call on token ids."""
    if result.task == "classify":
        logits = network(**encoded).logits[0]
        return (logits[result.prediction["index"]] - logits[1 - result.prediction["index"]]).item()
    if result.task == "qa":
        output, span = network(**encoded), result.prediction
        first, last = (
            encoded.char_to_token(character, sequence_index=1) for character in (span["start"], span["end"] - 1)
        )
        return (output.start_logits[0, first] + output.end_logits[0, last]).item()
    start = {"decoder_input_ids": torch.tensor([[2]])} if network.config.is_encoder_decoder else {}
    return network(**encoded, **start).logits[0, -1].log_softmax(dim=0)[written].item()


@pytest.mark.parametrize(("head", "kind"), MODELS, ids=[f"{kind}-{head[12:]}" for head, kind in MODELS])
def test_scores_equal_the_models_own_with_and_without_a_word(head, kind):
    network, tokenizer = tiny(head, kind)
    model = heedmap.wrap(network, tokenizer)
    inputs = {
        "classify": {"text": SOURCE},
        "qa": {
            "question": QUESTION,
            "passage": SOURCE.replace("ed today.", ""),
            "abstain": False,
            "score": "span_logit",
        },
        "seq2seq": {"source": SOURCE, "max_tokens": 3, "prefix": "fixed"},
    }[model.task]
    texts = [text for text in inputs.values() if isinstance(text, str) and " " in text]
    encoded = tokenizer(*texts, return_tensors="pt")
    written = None
    if model.task == "seq2seq":
        written = network.generate(**encoded, max_new_tokens=3, do_sample=False)[0]
        written = written[1 if network.config.is_encoder_decoder else encoded["input_ids"].shape[1]]

    study = model.study(**inputs)
    result = study.explain("occlusion", check=False)
    masked = model.explain(**inputs, baseline="mask", method="occlusion", check=False)

    own = stock_score(network, encoded, result, written)
    assert result.targets[0].score == pytest.approx(own, abs=1e-4)
    shorter = tokenizer(texts[0].partition(" ")[2], *texts[1:], return_tensors="pt")
    assert result.values[0, 0] == pytest.approx(own - stock_score(network, shorter, result, written), abs=1e-4)
    encoded["input_ids"][0, 1] = tokenizer.mask_token_id
    assert masked.values[0, 0] == pytest.approx(own - stock_score(network, encoded, result, written), abs=1e-4)
    with model.running():
        assert study.problem.scores_keeping(torch.eye(len(result.units) + 1, len(result.units)).bool()).isfinite().all()
    assert "gradient" in study.methods
    for method in {"gradient", "gradient_attention", "attention"} & set(study.methods):
        assert study.explain(method, check=False).values.shape == result.values.shape
    assert study.without_units([], "occlusion").outcome.holds


def test_a_hybrid_models_maps_carry_their_true_layer_numbers_and_are_not_rolled_out():
    study = heedmap.wrap(*tiny("AutoModelForCausalLM", "lfm2")).study(source=SOURCE, max_tokens=2)

    assert study.explain("attention").attention[0].layers == ("Layer 4",)
    with pytest.raises(heedmap.InputError, match="gives no attention map"):
        study.explain("attention_rollout")


@pytest.mark.parametrize("kind", ["deberta", "deberta-v2", "mpnet", "bloom", "gpt_neo", "mpt"])
def test_attention_code_of_a_models_own_is_captured(kind):
    is_encoder = kind in ("deberta", "deberta-v2", "mpnet")
    network, tokenizer = tiny("AutoModelForSequenceClassification" if is_encoder else "AutoModelForCausalLM", kind)
    inputs = {"text": SOURCE} if is_encoder else {"source": SOURCE, "max_tokens": 1}
    study = heedmap.wrap(network, tokenizer).study(**inputs)
    (maps,) = study.explain("gradient_attention").attention

    stock = network(**tokenizer(SOURCE, return_tensors="pt"), output_attentions=True).attentions
    assert maps.shape == (len(stock), stock[0].shape[1])
    for (layer, head), weights in maps.heads.items():
        assert weights == pytest.approx(stock[layer][0, head].numpy(), abs=1e-6)
    importance = study.head_importance("zero")
    assert all(falls[0] for falls in importance.values())
    head = next(iter(importance))
    assert study.without_heads([head])[1][0] == pytest.approx(
        study.problem.scores.item() - importance[head][0], abs=1e-5
    )
    assert study.inside == ["heads", "mlps", "residual", "lens"]


def test_a_layer_that_is_used_again_gives_a_map_for_each_turn():
    network, tokenizer = tiny("AutoModelForSequenceClassification", "albert", num_hidden_layers=3)
    study = heedmap.wrap(network, tokenizer).study(text=SOURCE)
    (maps,) = study.explain("attention").attention

    network.set_attn_implementation("eager")
    stock = network(**tokenizer(SOURCE, return_tensors="pt"), output_attentions=True).attentions
    assert maps.layers == ("Layer 1", "Layer 2", "Layer 3")
    assert maps.heads[2, 1] == pytest.approx(stock[2][0, 1].numpy(), abs=1e-6)
    assert len({round(falls[0], 6) for falls in study.head_importance().values()}) == 6


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_classifier_with_no_padding_token_is_explained_and_left_so(kind):
    network, tokenizer = tiny("AutoModelForSequenceClassification", kind, byte_bpe(framed=False), pad_token_id=None)

    result = heedmap.wrap(network, tokenizer).explain(text=SOURCE, baseline="pad")

    stock = network(**tokenizer(SOURCE, return_tensors="pt")).logits.softmax(dim=1).max().item()
    assert result.prediction["probability"] == pytest.approx(stock, abs=1e-5)
    assert "the zero vector (there is no padding token)" in result.settings["baseline_name"]
    assert network.config.pad_token_id is None


def test_what_stands_and_a_heads_share_do_not_depend_on_a_regressions_scale():
    found = []
    for scale in (1.0, 1e-7):
        network, tokenizer = tiny("AutoModelForSequenceClassification", "bert", num_labels=1)
        network.classifier.weight.mul_(scale)
        study = heedmap.wrap(network, tokenizer, returns="values").study(text=SOURCE)
        every = np.arange(len(study.problem.units))
        assert not study.without_units(every.tolist(), "occlusion").outcome.holds
        found.append(study.patch_together([(0, 0)], without=every)["shares"][0])
    assert found[1] == pytest.approx(found[0], rel=1e-3)


def spoiled(spoil):
    """A BERT classifier whose logits are `spoil(logits, input_ids)`."""
    network, tokenizer = tiny("AutoModelForSequenceClassification", "bert")
    own = network.forward

    def forward(input_ids, **rest):
        output = own(input_ids, **rest)
        output.logits = spoil(output.logits, input_ids)
        return output

    network.forward = forward
    return network, tokenizer


def test_a_model_that_reads_ids_besides_their_vectors_still_gets_the_removal_methods():
    network, tokenizer = spoiled(lambda logits, ids: logits * (1 + ids.float().sin().mean(dim=1, keepdim=True)))
    study = heedmap.wrap(network, tokenizer).study(text=SOURCE)
    result, encoded = study.explain("occlusion"), tokenizer(SOURCE.partition(" ")[2], return_tensors="pt")

    assert result.targets[0].score - result.values[0, 0] == pytest.approx(
        stock_score(network, encoded, result, None), 1e-4
    )
    assert {"shapley", "gradient_attention"} <= set(study.methods)
    with pytest.raises(heedmap.InputError, match="no gradient to follow"):
        study.explain("integrated_gradients")


@pytest.mark.parametrize(
    "spoil", [lambda logits, _: logits - logits.mean(dim=0), lambda logits, _: logits + torch.rand(2)]
)
def test_a_model_that_mixes_rows_or_is_random_is_refused(spoil):
    with pytest.raises(heedmap.InputError, match="random or mixes a batch's rows"):
        heedmap.wrap(*spoiled(spoil))


def test_a_mismatch_that_only_the_users_input_shows_is_refused_there():
    model = heedmap.wrap(*spoiled(lambda logits, ids: logits + len(ids) * (ids.shape[1] > 40)))
    model.explain(text=SOURCE, method="attention")
    with pytest.raises(heedmap.InputError, match="on this input"):
        model.explain(text=SOURCE * 8, method="attention")


def test_half_precision_weights_are_used_as_they_are_with_a_note():
    network, tokenizer = tiny("AutoModelForCausalLM", "llama")
    network.bfloat16()

    result = heedmap.wrap(network, tokenizer).explain(source=SOURCE, max_tokens=2, method="gradient_x_input")

    stock = network(**tokenizer(SOURCE, return_tensors="pt")).logits[0, -1].float().log_softmax(dim=0).max().item()
    assert result.targets[0].score == pytest.approx(stock, abs=0.05)
    assert "half precision" in result.warnings[0]
    assert network.dtype == torch.bfloat16
