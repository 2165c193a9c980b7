"""Real words that the pronouncer was not trained on, and real sentences for translators."""

import random

from benchmarks.harness import real_data
from heedmap.models.data.pairs import split_by_source
from heedmap.models.data.sequences import read_pairs, read_sequences

T5 = "google-t5/t5-small"


def real_inputs(count: int) -> list[dict[str, str]]:
    """From the test part of CMUdict."""
    pairs = read_pairs(real_data("seq2seq", "cmudict", "cmudict.dict.xz")).pairs
    words = sorted({pair.source for pair in split_by_source(pairs).test})
    random.Random(0).shuffle(words)
    return [{"source": word} for word in words[:count]]


def t5_sources(count: int, part: str = "test_2016_flickr") -> list[str]:
    """Multi30k's English captions, as T5 is asked to translate them. Settings are chosen on the part `val`."""
    sentences = read_sequences(real_data("seq2seq", "multi30k", f"{part}.en.gz"))
    return [f"translate English to German: {sentence}" for sentence in random.Random(0).sample(sentences, count)]
