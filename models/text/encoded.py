"""Text on a network that reads all of it at once.

Removal deletes by default: the text is retyped without those units and tokenised again, so that a score is the one that
a user gets by typing the shorter text. Gradients and probes need every position, so they put a stand-in there instead.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import Case, Group, Layout, PathPlan
from heedmap.models.backbones.base import DELETE, Encoder
from heedmap.models.core.encoded import Encoded
from heedmap.models.core.readouts import Place
from heedmap.models.text.spans import OWN, Span, Splitter, outside, retyped, sentence_spans, trimmed, word_spans
from heedmap.models.text.tokens import Cuts, Level, Tokenised, name_of_level, text_units, unit_spans


@dataclass(eq=False)
class EncodedText(Encoded):
    """One text or a pair on an encoder. Its one input is the tokens' vectors."""

    backbone: Encoder
    text: Tokenised
    level: Level
    baseline: str
    words: Splitter = field(default=word_spans, kw_only=True)
    reads_tokens = True

    def __post_init__(self) -> None:
        backbone, text = self.backbone, self.text
        backbone.confirm(text)
        self.network, self.refusals, self.lens_from = backbone.network, backbone.refusals, backbone.lens_from
        self.chunk = backbone.chunk(len(text))
        layout = text_units(text.texts, text.tokens, self.level, self.words)
        self.layout = _with_sentences(layout, text.texts["passage"]) if "passage" in text.texts else layout
        self.attention = backbone.attention(text, layout.owners.tolist())
        self.deletes, self._stand_in = self.baseline == DELETE, backbone.stand_in(self.baseline)
        self.inputs = (backbone.embed(text),)
        # Text that is in no unit stays in the baseline too, so that the units' values add up to the whole change.
        self.baselines = (backbone.baseline(self._stand_in, text, self.inputs[0]),)
        self.baselines = self.inputs_keeping(torch.zeros(1, len(layout), dtype=torch.bool, device=backbone.device))
        self.baseline_name = backbone.baselines[self._stand_in] + " of the given spans" * (layout.nouns == OWN)

    @property
    def case(self) -> Case:
        """What a result records of this input."""
        settings = {"units": name_of_level(self.level), "baseline": self.baseline}
        return Case(self.text.texts, settings=settings, warnings=self.backbone.warnings_on(self.text))

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self.backbone.run([self.text], inputs[0], probe)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        """For an output with no position axis. A probe's edits are made by position, so with one nothing is deleted."""
        if probe or not self.deletes:
            return super().run_keeping(keep, probe)
        return torch.cat([output for _, output in self.run_retyped(keep)])

    def run_retyped(self, keep: Tensor, anchors: Collection[int] = ()) -> list[tuple["Retyped", Tensor]]:
        """Each row's text and its output. `anchors` are units at which that is read, so they are only hidden."""
        rows = [self._without(stays, anchors) for stays in keep.tolist()]
        vectors = [self.vectors_hiding(row.text, row.hidden) for row in rows]
        return list(zip(rows, self.backbone.run_each([row.text for row in rows], vectors), strict=True))

    def place(self, position: int, about: Callable[[str], str]) -> Place:
        """For a class that is read at one token. `about` gives what a verdict calls a class there."""
        unit = int(self.layout.owners[position])
        return Place(position, about, [unit] if self.deletes and unit >= 0 else ())

    def rows_following(self, position: int, keep: Tensor, word: Collection[int]) -> list[Tensor | None]:
        """The output [1, class] at a position, wherever deletion moves it, or None once the units `word` are gone.

        A word that has lost its first token is read at the next one.
        """
        places = [position, *(place for place, owner in enumerate(self.layout.owners.tolist()) if owner in word)]
        return [
            next((output[:, row.place(place)] for place in places if stays[place]), None)
            for (row, output), stays in zip(self.run_retyped(keep), self.positions_kept(keep).tolist(), strict=True)
        ]

    def vectors_hiding(self, text: Tokenised, positions: Sequence[int]) -> Tensor:
        """[1, position, width], with the stand-in at these positions."""
        vectors = self.backbone.embed(text)
        if positions:
            vectors[0, list(positions)] = self.backbone.baseline_vector(self._stand_in, text)
        return vectors

    def cuts(self, units: Collection[int]) -> Cuts:
        """The characters of these units."""
        cuts = defaultdict[str, list[Span]](list)
        for unit in sorted(units):
            cuts[self.layout.units[unit].kind] += self._spans[unit]
        return cuts

    def tokenise_without(self, cuts: Cuts) -> Tokenised:
        """All of the text, retyped without these characters."""
        texts = {kind: retyped(text, cuts.get(kind, ()), self.words) for kind, text in self.text.texts.items()}
        return self._tokenise(texts)

    def on(self, network: nn.Module) -> Self:
        return replace(self, backbone=self.backbone.on(network))

    def path(self, maps: Maps) -> PathPlan:
        return self.backbone.path

    def _tokenise(self, texts: Mapping[str, str]) -> Tokenised:
        return self.backbone.tokenise(texts, literal=self.text.literal)

    def _retyped(self, cuts: Cuts) -> "Retyped":
        return Retyped(self.tokenise_without(cuts), self.text, cuts)

    def _can_run(self, text: Tokenised) -> bool:
        return self.backbone.can_run(text)

    def _without(self, stays: Sequence[bool], anchors: Collection[int]) -> "Retyped":
        """Units that cannot be deleted are hidden: the anchors, or all if the network could not read what is left."""
        gone = {unit for unit, is_kept in enumerate(stays) if not is_kept}
        if deleted := gone.difference(anchors):
            row = self._retyped(self.cuts(deleted))
            if self._can_run(row.text):
                return replace(row, hidden=row.covering(self.cuts(gone - deleted)))
        return Retyped(self.text, self.text, hidden=self.text.covering(self.cuts(gone)))

    @cached_property
    def _spans(self) -> list[list[Span]]:
        return unit_spans(self.text, self.layout)


@dataclass(frozen=True, eq=False)
class Retyped:
    """A text after a deletion, with the way from places in the original to places in it."""

    text: Tokenised
    original: Tokenised
    cuts: Cuts = field(default_factory=dict)  # what the original lost
    hidden: Sequence[int] = ()  # positions of `text` that could not be deleted, and take the stand-in

    def positions(self, kind: str, start: int, end: int) -> list[int]:
        """Those that hold what is left of a slice of the original."""
        if self.cuts.get(kind):
            kept, shown = self._visible[kind]
            first, last = bisect_left(kept, start), bisect_left(kept, end) - 1
            start, end = (shown[first], shown[last] + 1) if first <= last else (0, 0)
        return self.text.positions(kind, start, end)

    def covering(self, slices: Cuts) -> list[int]:
        return [at for kind, spans in slices.items() for span in spans for at in self.positions(kind, *span)]

    def place(self, position: int, edge: int = 0) -> int:
        """Where a kept token went. If it is now several, `edge` is 0 for the first of them and -1 for the last."""
        tokens = self.original.tokens
        if self.text is self.original:
            return position
        if (token := tokens[position]) is None:  # special tokens all stay, in their order
            return [at for at, one in enumerate(self.text.tokens) if one is None][tokens[:position].count(None)]
        whole = self.original.texts[token.kind]
        start, end = trimmed(whole, (token.start, token.end))
        if start == end:  # white space goes with what follows it, or else with what it follows
            return (self.positions(token.kind, end, len(whole))[:1] or self.positions(token.kind, 0, end))[-1]
        before, now = self.original.positions(token.kind, start, end), self.positions(token.kind, start, end)
        return now[before.index(position) if len(now) == len(before) else edge]

    @cached_property
    def _visible(self) -> dict[str, tuple[list[int], list[int]]]:
        """Retyping changes only white space, so the other characters that stay pair up: their old and new indices."""
        indices = {}
        for kind, cuts in self.cuts.items():
            old, new = self.original.texts[kind], self.text.texts[kind]
            kept = chain.from_iterable(_visible_in(old, *piece) for piece in outside(old, cuts))
            indices[kind] = list(kept), _visible_in(new, 0, len(new))
        return indices


def _visible_in(text: str, start: int, end: int) -> list[int]:
    """The indices of the characters that are not white space. It runs twice for each removal, so has no loop."""
    characters = np.frombuffer(text[start:end].encode("utf-32-le", "surrogatepass"), "<U1")
    return (start + np.flatnonzero(~np.char.isspace(characters))).tolist()


def _with_sentences(layout: Layout, passage: str) -> Layout:
    """Brief evidence from a passage is sought in whole sentences, or else in its units where those may be longer."""
    read = [(index, unit) for index, unit in enumerate(layout.units) if unit.kind == "passage"]
    if layout.nouns in ("lines", OWN):
        return replace(layout, groups=[Group(unit.label, [index]) for index, unit in read])
    groups = [
        Group(passage[start:end], [index for index, unit in read if start <= unit.start < end])
        for start, end in sentence_spans(passage, read[0][1].start, read[-1][1].end)
    ]
    return replace(layout, groups=[group for group in groups if group.members])
