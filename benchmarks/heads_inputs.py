"""Real inputs for masked words, tags, rerankers and sentence similarity. Each list has a fixed order."""

import random
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from benchmarks.harness import real_data
from heedmap.models.data.squad import read_squad
from heedmap.models.text.spans import sentence_spans

WORDS = range(6, 15)  # in a sentence; the judge's cost grows with the square of its length


def gaps(count: int) -> list[dict[str, Any]]:
    """A sentence with its one-word answer masked."""
    found = ({"text": f"{before}[MASK]{after}"} for _, before, answer, after in _answer_sentences() if answer.isalpha())
    return list(islice(found, count))


def names(count: int) -> list[dict[str, Any]]:
    """A sentence, and the first word of its answer where that is written as a name is."""
    found = (
        {"text": sentence, "word": first}
        for _, before, answer, after in _answer_sentences()
        if before and re.fullmatch(r"[A-Z][a-z]+", first := answer.split()[0])
        if (sentence := before + answer + after).casefold().count(first.casefold()) == 1 and first in sentence.split()
    )
    return list(islice(found, count))


def questions_and_sentences(count: int) -> list[dict[str, Any]]:
    found = ({"text": question, "text_pair": "".join(parts)} for question, *parts in _answer_sentences())
    return list(islice(found, count))


def _answer_sentences() -> Iterator[tuple[str, str, str, str]]:
    """From SQuAD's development set: a question, and its answer's sentence cut before and after the answer."""
    examples = read_squad(real_data("qa", "squad-dev-v1.1.json.xz"))
    random.Random(0).shuffle(examples)
    for example in examples:
        passage, answer = example.passage, example.answers[0]
        for start, end in sentence_spans(passage):
            if start <= answer.start and answer.end <= end and len(passage[start:end].split()) in WORDS:
                yield example.question, passage[start : answer.start], answer.text, passage[answer.end : end]
