"""The models and held-out inputs of `benchmarks.faithfulness`. To add a model, add a line to `SETUPS`.

Most texts for Hugging Face models are short, since the judge's cost grows with the square of their length.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from benchmarks import faithfulness_judges as judges
from benchmarks import graph_inputs, heads_inputs, qa_inputs, risk_inputs, seq2seq_inputs
from benchmarks.harness import real_data
from heedmap.models.data.squad import read_squad
from heedmap.models.text.spans import sentence_spans

Inputs = list[dict[str, Any]]

SHORT_OUTPUT, WHOLE_OUTPUT = {"max_tokens": 4, "prefix": "fixed"}, {"prefix": "fixed"}
PROMPT_WORDS, CAPTION_WORDS, REVIEW_WORDS = 10, 10, 20  # at most
QA_SENTENCES, QA_WORDS = 2, 30
PASSAGE_WORDS = range(70, 96)  # about 120 tokens with the question, which is too many for auto to measure them all
CHAT_SENTENCES, CHAT_WORDS = 7, 135


@dataclass(frozen=True)
class Setup:
    model: str
    judge: type[judges.Judge]
    inputs: Callable[[int], Inputs]  # the first so many, always in the same order
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for every input
    few: int | None = None  # for a slow model: the inputs that methods other than auto get, unchecked


def reviews(count: int) -> Inputs:
    """From SST-2's development set."""
    rows = real_data("classify", "sst2-dev.tsv").read_text("utf-8").splitlines()
    random.Random(0).shuffle(rows)
    texts = (row.split("\t")[0] for row in rows)
    return [{"text": text} for text in texts if len(text.split()) <= REVIEW_WORDS][:count]


def captions(count: int) -> Inputs:
    sources = seq2seq_inputs.t5_sources(1000)
    return [{"source": one} for one in sources if len(one.partition(":")[2].split()) <= CAPTION_WORDS][:count]


def long_captions(count: int) -> Inputs:
    sources = seq2seq_inputs.t5_sources(1000)
    return [{"source": one} for one in sources if len(one.partition(":")[2].split()) > CAPTION_WORDS][:count]


def prompts(count: int, words: int = PROMPT_WORDS) -> Inputs:
    """The first words of SQuAD's passages."""
    return [{"source": " ".join(one["passage"].split()[:words])} for one in qa_inputs.real_inputs(count)]


def questions(count: int) -> Inputs:
    return [
        {"question": question, "passage": passage}
        for question, passage, _ in islice(_excerpts(QA_SENTENCES, QA_WORDS), count)
    ]


def passages(count: int) -> Inputs:
    """Whole ones, and none of those that are timed."""
    whole = qa_inputs.real_inputs(2000)[600:]
    return [one for one in whole if len(one["passage"].split()) in PASSAGE_WORDS][:count]


def answered(count: int) -> Inputs:
    """With the marked answer as the one to explain."""
    found = islice(_excerpts(CHAT_SENTENCES, CHAT_WORDS), count)
    return [{"question": question, "passage": passage, "output": answer} for question, passage, answer in found]


def _excerpts(sentences: int, most_words: int) -> Iterator[tuple[str, str, str]]:
    """From SQuAD's development set: a question, the first such run of sentences that holds its answer, and that."""
    examples = read_squad(real_data("qa", "squad-dev-v1.1.json.xz"))
    random.Random(0).shuffle(examples)
    for example in {example.passage: example for example in examples}.values():
        spans, answer = sentence_spans(example.passage), example.answers[0]
        for (start, _), (_, end) in zip(spans, spans[sentences - 1 :], strict=False):
            if start <= answer.start and answer.end <= end and len(example.passage[start:end].split()) <= most_words:
                yield example.question, example.passage[start:end], answer.text
                break


SETUPS = {  # the cheapest first
    "icu-risk": Setup("icu-risk", judges.OwnRemoval, risk_inputs.real_inputs),
    "icu-risk-attention": Setup("icu-risk-attention", judges.OwnRemoval, risk_inputs.real_inputs),
    "gat-solubility": Setup("gat-solubility", judges.OwnRemoval, graph_inputs.real_molecules),
    "pronouncer": Setup("pronouncer", judges.Sounds, seq2seq_inputs.real_inputs, {"prefix": "fixed"}),
    "gat-cora": Setup("gat-cora", judges.Edges, graph_inputs.real_inputs),
    "gat-motifs": Setup("gat-motifs", judges.Edges, graph_inputs.motif_members),
    "gat-cora-links": Setup("gat-cora-links", judges.Edges, graph_inputs.real_links),
    "gat-miserables-links": Setup("gat-miserables-links", judges.Edges, graph_inputs.character_pairs),
    "qanet": Setup("qanet", judges.OwnAnswers, qa_inputs.real_inputs, {"score": "log_odds"}),
    "minilm": Setup(
        "sentence-transformers/all-MiniLM-L6-v2", judges.Similarity, heads_inputs.questions_and_sentences, few=20
    ),
    "reranker": Setup(
        "cross-encoder/ms-marco-MiniLM-L6-v2", judges.Reranker, heads_inputs.questions_and_sentences, few=20
    ),
    "sst-2": Setup("distilbert/distilbert-base-uncased-finetuned-sst-2-english", judges.Classes, reviews, few=20),
    "masked": Setup("distilbert/distilbert-base-uncased", judges.MaskedWord, heads_inputs.gaps, few=20),
    "bert-ner": Setup("dslim/bert-base-NER", judges.Tag, heads_inputs.names, few=10),
    "t5-small": Setup(seq2seq_inputs.T5, judges.Translation, captions, SHORT_OUTPUT, few=10),
    "distilgpt2": Setup("distilbert/distilgpt2", judges.Tokens, prompts, SHORT_OUTPUT, few=10),
    "chat": Setup("HuggingFaceTB/SmolLM2-135M-Instruct", judges.Chat, answered, few=10),
    "distilbert-qa": Setup(
        "distilbert/distilbert-base-cased-distilled-squad", judges.Answers, questions, {"score": "log_odds"}, few=10
    ),
    # On these, passes are dear, so auto's search is a short one.
    "t5-small-whole": Setup(seq2seq_inputs.T5, judges.Translation, long_captions, WHOLE_OUTPUT, few=10),
    "distilgpt2-long": Setup(
        "distilbert/distilgpt2", judges.Tokens, partial(prompts, words=2 * PROMPT_WORDS), WHOLE_OUTPUT, few=10
    ),
    "distilbert-passages": Setup(
        "distilbert/distilbert-base-cased-distilled-squad", judges.Answers, passages, {"score": "log_odds"}, few=10
    ),
}
