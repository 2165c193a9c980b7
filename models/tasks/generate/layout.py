"""Units, causality and attention axes for one source and the part of an output that is read."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from heedmap.attribution.maps import Axis
from heedmap.attribution.problem import Parts
from heedmap.attribution.units import Unit
from heedmap.models.networks.transformer.symbols import START
from heedmap.models.tasks.generate.attention import Axes
from heedmap.models.tasks.generate.writer import Tokenised, Writer
from heedmap.models.text.units import TextUnits, Token, text_units


def units_of(writer: Writer, source: Tokenised, output: Tokenised, prefix_length: int, level: str) -> TextUnits:
    tokens = [*_tokens("source", source), *_tokens("prefix", output)[:prefix_length]]
    texts = {"source": source.text, "prefix": output.text}
    if not writer.symbols_are_units:
        return text_units(texts, tokens, level)
    units: list[Unit] = []
    owners = []
    for token in tokens:
        owners.append(len(units) if token else -1)
        if token:
            details = {"start": token.start, "end": token.end} | ({"unknown": True} if token.unknown else {})
            units.append(Unit(token.kind, texts[token.kind][token.start : token.end], details))
    return TextUnits(units, torch.tensor(owners), Parts(units, torch.tensor(owners)))


def reaching(owners: Tensor, count: int, source_length: int, steps: Sequence[int]) -> Tensor:
    """[unit, target]: whether any of the unit's tokens comes before the step."""
    written_at = torch.arange(len(owners)) - source_length
    first = torch.full((count + 1,), len(owners)).scatter_reduce(0, owners + 1, written_at, "amin")[1:]
    return first[:, None] < torch.tensor(steps)


def axes_of(writer: Writer, source: Tokenised, output: Tokenised, last_step: int, owners: Sequence[int]) -> Axes:
    length = len(source.ids)
    labels = [writer.label(token) for token in output.ids[: last_step + 1]]
    units = [*owners[length:], *[-1] * len(labels)][: len(labels)]
    read = Axis("Source", [writer.label(token, source=True) for token in source.ids], list(owners[:length]))
    if writer.symbols_are_units:  # the user's own spelling, and not "<unk>"
        read = replace(read, labels=[source.text[slice(*span)] for span in source.spans if span])
    if not writer.has_encoder:
        whole = Axis("Text so far", [*read.labels, *labels[:-1]], [*read.units, *units[:-1]])
        return Axes(read, whole, whole)
    earlier = Axis("Output so far", [START, *labels[:-1]], [-1, *units[:-1]])
    return Axes(read, earlier, Axis("Output being written", labels, units))


def _tokens(kind: str, text: Tokenised) -> list[Token | None]:
    return [span and Token(kind, *span, at in text.unknown) for at, span in enumerate(text.spans)]
