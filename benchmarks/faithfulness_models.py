"""The models and held-out inputs of `benchmarks.faithfulness`. To add a model, add a line to `SETUPS`."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks import graph_inputs, heads_inputs, qa_inputs, risk_inputs, seq2seq_inputs
from benchmarks.harness import real_data

# The first tokens of a long output, since integrated gradients pays for each.
SHORT_OUTPUT = {"max_tokens": 6, "prefix": "fixed"}
PROMPT_WORDS = 15


@dataclass(frozen=True)
class Setup:
    model: str
    inputs: Callable[[int], list[dict[str, Any]]]  # the first so many, always in the same order
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for every input
    most_triples: int = 300  # up to here, the judge tries every set of three units
    swaps: bool = True  # past that, it improves on its greedy choice
    challenge_all: bool = False  # challenge every method's values, and not only auto's


def reviews(count: int) -> list[dict[str, Any]]:
    """From SST-2's development set."""
    rows = real_data("classify", "sst2-dev.tsv").read_text("utf-8").splitlines()
    random.Random(0).shuffle(rows)
    return [{"text": row.split("\t")[0].strip()} for row in rows[:count]]


def captions(count: int) -> list[dict[str, Any]]:
    return [{"source": source} for source in seq2seq_inputs.t5_sources(1000)[:count]]


def prompts(count: int) -> list[dict[str, Any]]:
    """The first words of SQuAD's passages."""
    passages = (example["passage"] for example in qa_inputs.real_inputs(count))
    return [{"source": " ".join(passage.split()[:PROMPT_WORDS])} for passage in passages]


SETUPS = {
    "qanet": Setup("qanet", qa_inputs.real_inputs, {"score": "log_odds"}, swaps=False),
    "pronouncer": Setup("pronouncer", seq2seq_inputs.real_inputs, most_triples=5000, challenge_all=True),
    "gat-cora": Setup("gat-cora", graph_inputs.real_inputs, most_triples=5000, challenge_all=True),
    "gat-motifs": Setup("gat-motifs", graph_inputs.motif_members, most_triples=5000, challenge_all=True),
    "gat-solubility": Setup("gat-solubility", graph_inputs.real_molecules, most_triples=5000, challenge_all=True),
    "gat-cora-links": Setup("gat-cora-links", graph_inputs.real_links, most_triples=5000, challenge_all=True),
    "gat-miserables-links": Setup("gat-miserables-links", graph_inputs.character_links, challenge_all=True),
    "icu-risk": Setup("icu-risk", risk_inputs.real_inputs, challenge_all=True),
    "icu-risk-attention": Setup("icu-risk-attention", risk_inputs.real_inputs, challenge_all=True),
    "distilbert-qa": Setup(
        "distilbert/distilbert-base-cased-distilled-squad", qa_inputs.real_inputs, {"score": "log_odds"}, swaps=False
    ),
    "sst-2": Setup("distilbert/distilbert-base-uncased-finetuned-sst-2-english", reviews),
    "t5-small": Setup(seq2seq_inputs.T5, captions, SHORT_OUTPUT),
    "distilgpt2": Setup("distilbert/distilgpt2", prompts, SHORT_OUTPUT),
    "bert-masked": Setup("google-bert/bert-base-uncased", heads_inputs.gaps, most_triples=0),
    "bert-ner": Setup("dslim/bert-base-NER", heads_inputs.names, most_triples=0),
    "reranker": Setup("cross-encoder/ms-marco-MiniLM-L6-v2", heads_inputs.questions_and_sentences),
    "minilm": Setup("sentence-transformers/all-MiniLM-L6-v2", heads_inputs.questions_and_sentences),
    "vit": Setup("google/vit-base-patch16-224", heads_inputs.photos, swaps=False),
}
