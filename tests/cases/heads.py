"""Masked words, tags, similarity, zero-shot labels and images, each on a tiny random model."""

import numpy as np
import torch
import transformers
from PIL import Image

import heedmap
from tests.cases.classify import TEXT, tiny_classifier

GAPPED = TEXT.replace("warm", "[MASK]")
OTHER = "slow at the start"
ENTAILMENT = {"id2label": {0: "contradiction", 1: "neutral", 2: "entailment"}}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def tiny_bert(kind, **changes):
    """The tiny classifier's shape and tokenizer, under another head."""
    classifier, tokenizer = tiny_classifier(**changes)
    return getattr(transformers, kind)(classifier.config).eval(), tokenizer


def tiny_vit(kind="vit", **changes):
    """A random transformer over 3 by 3 patches, and a processor that squeezes the whole image into them."""
    settings = SIZES | {"image_size": 12, "patch_size": 4, "num_labels": 3, "initializer_range": 0.2} | changes
    torch.manual_seed(0)
    network = transformers.AutoModelForImageClassification.from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )
    return network.eval(), transformers.ViTImageProcessorPil(size={"height": 12, "width": 12})


def noise(width=30, height=20):
    coarse = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


CASES = {
    "masked": lambda: (heedmap.wrap(*tiny_bert("BertForMaskedLM")), {"text": GAPPED, "against": "slow"}),
    "unmasked": lambda: (heedmap.wrap(*tiny_bert("BertForMaskedLM")), {"text": OTHER}),
    "tag": lambda: (heedmap.wrap(*tiny_bert("BertForTokenClassification")), {"text": TEXT, "word": "clever"}),
    "similarity": lambda: (
        heedmap.wrap(*tiny_bert("BertModel")),
        {"text": "the film was", "text_pair": OTHER, "pooling": "mean"},
    ),
    "zero-shot": lambda: (
        heedmap.wrap(*tiny_classifier(**ENTAILMENT)),
        {"text": OTHER, "candidate_labels": ["warm", "clever"], "hypothesis_template": "was {}"},
    ),
    "image": lambda: (heedmap.wrap(*tiny_vit()), {"image": noise()}),
}
