"""Our own transformer as a writer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.networks.transformer.network import Seq2SeqTransformer
from heedmap.models.networks.transformer.symbols import END, SPACE, Symbols
from heedmap.models.networks.transformer.trained import MOST_SYMBOLS, SymbolModel
from heedmap.models.tasks.generate.writer import Tokenised, Writer, quoted
from heedmap.models.text.spans import Span

MOST_LISTED = 40


class SymbolWriter(Writer):
    network: Seq2SeqTransformer
    symbols_are_units = True

    def __init__(self, model: SymbolModel) -> None:
        self.model = model
        self.network = model.network

    def read_source(self, text: str) -> Tokenised:
        symbols = self.model.source
        source = _read("source", text, symbols)
        warnings = []
        if symbols.split == "characters" and SPACE not in symbols.known and 1 < len(text.split()) < len(source.ids):
            warnings.append("This model never saw a space, so it skipped them and read the source as one sequence.")
        if len(source.ids) > self.model.longest_source:
            warnings.append(
                f"The source has {len(source.ids)} symbols, and the longest in training had "
                f"{self.model.longest_source}, so the output may be poor."
            )
        return replace(source, warnings=warnings)

    def read_output(self, text: str, source: Tokenised) -> Tokenised:
        output = _read("output", text, self.model.output)
        return replace(output, ids=[*output.ids, self.model.output.end], spans=[*output.spans, None])

    def read_rival(self, text: str, output: Tokenised, step: int) -> Sequence[int]:
        return [self.model.output.end] if text.strip() == END else _read("contrast", text, self.model.output).ids

    def spelled(self, ids: Sequence[int]) -> Tokenised:
        text = ""
        spans: list[Span | None] = []
        for token in ids:
            label = "" if self.is_end(token) else self.label(token)
            text += " " * bool(text and label) + label
            spans.append((len(text) - len(label), len(text)) if label else None)
        return Tokenised(text, ids, spans)

    def label(self, token: int, *, source: bool = False) -> str:
        return self._symbols(source).vocabulary.tokens[token]

    def is_end(self, token: int) -> bool:
        return token == self.model.output.end

    def is_unknown(self, token: int) -> bool:
        return token == self.model.output.unknown

    def output_limits(self, source: Tokenised) -> tuple[int, int]:
        return self.model.output_limit, MOST_SYMBOLS + 1

    def embed(self, ids: Sequence[int], *, source: bool) -> Tensor:
        embed = self.network.embed_source if source else self.network.embed_output
        return embed(torch.tensor([ids], dtype=torch.long, device=self.network.output.weight.device))

    def baseline_vector(self, baseline: str, *, source: bool) -> Tensor:
        mean = self.embed(list(self._symbols(source).known.values()), source=source)[0].mean(dim=0)
        return mean if baseline == "mean" else torch.zeros_like(mean)

    def encode(self, source: Tensor, tap: Tap | None) -> Tensor:
        return self.network.encode(source, tap=tap)

    def decode(self, memory: Tensor, prefix: Tensor, tap: Tap | None, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        start = self.embed([self.model.output.start], source=False).expand(len(prefix), -1, -1)
        states = self.network.decode(torch.cat([start, prefix], dim=1), memory, tap=tap)[:, list(steps)]
        return states, self.network.output(states)

    def generate(self, source: Tensor, limit: int, tap: Tap | None = None) -> list[list[int]]:
        return self.network.greedy(source, None, self.model.output.start, self.model.output.end, limit, tap)

    def floats_per_row(self, source: int, steps: int) -> int:
        sizes = self.network.sizes
        per_position = 12 * sizes.width + 2 * sizes.feed_forward + 2 * sizes.heads * (source + steps)
        positions = source * sizes.encoder_layers + steps * sizes.decoder_layers
        return positions * per_position + 3 * steps * len(self.model.output)

    def on(self, network: Any) -> Writer:
        return SymbolWriter(replace(self.model, network=network))

    def _symbols(self, source: bool) -> Symbols:
        return self.model.source if source else self.model.output


def _read(name: str, text: str, symbols: Symbols) -> Tokenised:
    spans = symbols.spans(text)
    if len(spans) > MOST_SYMBOLS:
        raise InputError(f"The {name} has {len(spans):,} symbols, and the limit is {MOST_SYMBOLS}. Shorten it.")
    if not spans:
        raise InputError(f"The {name} is empty. Type or upload one.")
    numbers = symbols.numbers(text)
    unknown = [at for at, number in enumerate(numbers) if number is None]
    if unknown and symbols.unknown is None:
        listed = " ".join(sorted(symbols.known)[:MOST_LISTED]) + " …" * (len(symbols.known) > MOST_LISTED)
        named = quoted([text[slice(*spans[at])] for at in unknown])
        raise InputError(f"This model does not know {named} in the {name}. Use only its symbols: {listed}")
    return Tokenised(text, [symbols.stand_in if number is None else number for number in numbers], spans, unknown)
