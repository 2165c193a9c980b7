"""Which words make two texts alike: one encoder reads them apart, and their vectors are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError, Question
from heedmap.attribution.maps import AttentionRecord
from heedmap.attribution.probe import Attention, Maps, Probe, Site
from heedmap.attribution.problem import Case, PathPlan
from heedmap.attribution.units import Outcome, Target
from heedmap.models.backbones.base import with_deletion
from heedmap.models.backbones.hugging_face.download import folder_of
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.backbones.hugging_face.loading import encoder_class
from heedmap.models.backbones.hugging_face.model import failure_reported
from heedmap.models.core.encoded import Encoded
from heedmap.models.core.readouts import Decoded, ValueReadout, keeps_most
from heedmap.models.networks.layers import SELF
from heedmap.models.tasks.similarity.pooling import PooledText, Pooling, decode_vector, less_prompt
from heedmap.models.tasks.similarity.schema import SIMILARITIES, SimilarityInputs, Value
from heedmap.models.text.model import EncoderModel
from heedmap.models.text.tokens import Tokenised, text_units

if TYPE_CHECKING:
    from heedmap.models.tasks.similarity.sentence_model import SentenceModel

_STACKS = ("first text", "second text")  # each text has its own maps and heads, as it has its own pass
_SCORE, _BOTH_CHANGED, _EACH_CHANGED = 0, 1, slice(2, 4)  # the output's columns


_POOLINGS = {
    "The mean of its tokens": "mean",
    "Its first token": "cls",
    "The maximum over its tokens": "max",
    "Its last token": "lasttoken",
}


class SimilarityModel(EncoderModel[SimilarityInputs, Value]):
    """An encoder with no head. `stated` is what its sentence-transformers files say, if it has them."""

    task = "similarity"

    def __init__(self, name: str, backbone: HubEncoder, stated: "SentenceModel | None") -> None:
        # To a model that was tuned on sentences, a mask is a strange word that moves the whole vector. Padding is near
        # to none, unless it is the end token.
        if backbone.baseline_token("pad") not in backbone.boundaries:
            backbone.baselines = with_deletion({"pad": backbone.baselines["pad"], **backbone.baselines})
        super().__init__(name, backbone)
        self.stated = stated

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> Self:
        folder = folder_of(network, completed=True)
        if folder is None or not (folder / "modules.json").is_file():
            return cls(name, HubEncoder(network, tokenizer, name), None)
        if (encoder := encoder_class(network.config)) and not isinstance(network, encoder):
            raise InputError(f"{name} is a sentence model, which has no decoder. Load it as a {encoder.__name__}.")
        stated = _sentence_model(folder, tokenizer, name)
        return cls(name, HubEncoder(network, stated.tokenizer, name), stated)

    def _encode(self, inputs: SimilarityInputs) -> "PooledText | _EncodedPair":
        removal = self._removal(inputs)
        poolings = self._poolings(inputs.pooling, inputs.prompts, is_pair=inputs.text_pair is not None)
        limits = self.stated.limits if self.stated else [None, None]
        sides = [
            PooledText(self.backbone, self._read(kind, text, pooling.prompt, limit), *removal, pooling)
            for (kind, text), pooling, limit in zip(self._texts(inputs).items(), poolings, limits, strict=False)
        ]
        return _EncodedPair(sides) if len(sides) > 1 else sides[0]

    def _decode(self, inputs: SimilarityInputs, encoded: "PooledText | _EncodedPair", output: Tensor) -> Decoded[Value]:
        if isinstance(encoded, PooledText):
            return decode_vector(encoded, output)
        name, value = encoded.pooling.similarity, encoded.similarity.item()
        return Decoded(Value.named(name, value), _SimilarityReadout(name, value))

    def _poolings(self, mode: str, prompts: str | None, *, is_pair: bool) -> Sequence[Pooling]:
        """For the first text and the second. One text gives no score to get wrong, so its tokens are just averaged."""
        if self.stated is None and prompts is not None:
            raise InputError(f"{self.name} lists no prompts. Leave prompts out, and type any before the text.")
        if self.stated is None and is_pair and mode == "own":
            doubt = f"{self.name} does not say which vector stands for a text. Its training decides that."
            raise Question(doubt, "pooling", _POOLINGS, "--pooling")
        poolings = self.stated.poolings(prompts) if self.stated else [Pooling(), Pooling()]
        poolings = poolings if mode == "own" else [pooling.by(mode) for pooling in poolings]
        return poolings if is_pair else [poolings[0].unscaled()]

    def _read(self, kind: str, text: str, prompt: str, limit: int | None) -> Tokenised:
        read = less_prompt(self.backbone.tokenise({kind: prompt + text}), prompt)
        return self._readable(read, min(limit or self.backbone.limit, self.backbone.limit))


class _EncodedPair(Encoded):
    """Two texts, each with a pass of its own. After a deletion, the score is the similarity of the two as retyped.

    With stand-ins that would mislead: with every word masked they are the same text, so each word would seem to make
    them less alike. There each text is compared with the other as it was written, and the score adds up the two
    changes in similarity. Wherever at most one text is changed, the score is the model's own.
    """

    reads_tokens = True

    def __init__(self, sides: Sequence[PooledText]) -> None:
        first, second = self.sides = sides
        self.pooling, self.deletes = first.pooling, first.deletes
        self.network, self.refusals, self.baseline_name = first.network, first.refusals, first.baseline_name
        self.inputs, self.baselines = first.inputs + second.inputs, first.baselines + second.baselines
        self.chunk = first.backbone.chunk(len(first.text) + len(second.text))
        texts = {**first.text.texts, **second.text.texts}
        warnings = list(dict.fromkeys([*first.case.warnings, *second.case.warnings]))
        prompts = {"prompts": [side.pooling.prompt for side in sides]}
        self.case = Case(texts, context=prompts, settings=first.case.settings, warnings=warnings)
        self.layout = text_units(texts, [*first.text.tokens, *second.text.tokens], first.level)
        owners = self.layout.owners.split([len(side.text) for side in sides])
        attentions = [
            side.backbone.attention(side.text, units.tolist()) for side, units in zip(sides, owners, strict=True)
        ]
        if attentions[0] and attentions[1]:
            pooled = [side.pooling.places(len(side.text)) for side in sides]
            self.attention = _PairAttention((attentions[0], attentions[1]), pooled)
        with torch.no_grad():
            self._written = self._vectors(self.inputs, None)
        self.similarity = self.pooling.compare(*self._written)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        """[batch, 4]: the score, the similarity of the two as given, and that of each with the other as written."""
        return self._compared(*self._vectors(inputs, probe))

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        if probe or not self.deletes:
            return super().run_keeping(keep, probe)
        vectors = [written.repeat(len(keep), 1) for written in self._written]
        for side, rows, stays in zip(self.sides, vectors, self.by_side(keep), strict=True):
            if (changed := ~stays.all(dim=1)).any():
                rows[changed] = side.run_keeping(stays[changed])
        output = self._compared(*vectors)
        # Two empty texts are the same text, so each of those is compared with the other as it was written.
        has_text = keep.any(dim=1) | bool(self.layout.partly_covered)
        output[:, _SCORE] = torch.where(has_text, output[:, _BOTH_CHANGED], output[:, _EACH_CHANGED].mean(dim=1))
        return output

    def known_outputs(self) -> dict[float, Tensor]:
        return {1.0: self._compared(*self._written)}

    def by_side(self, keep: Tensor) -> Sequence[Tensor]:
        return keep.split([len(side.layout.units) for side in self.sides], dim=1)

    def on(self, network: nn.Module) -> Self:
        return type(self)([side.on(network) for side in self.sides])

    def path(self, maps: Maps) -> PathPlan:
        return self.sides[0].path(maps)

    def _compared(self, first: Tensor, second: Tensor) -> Tensor:
        compare, written = self.pooling.compare, self._written
        each = [compare(first, written[1]), compare(written[0], second)]
        return torch.stack([each[0] + each[1] - self.similarity, compare(first, second), *each], dim=1)

    def _vectors(self, inputs: Sequence[Tensor], probe: Probe | None) -> list[Tensor]:
        return [
            side.run([vectors], _Renamed(probe, stack) if probe else None)
            for side, vectors, stack in zip(self.sides, inputs, _STACKS, strict=True)
        ]


class _SimilarityReadout(ValueReadout):
    def __init__(self, name: str, real: float) -> None:
        title = SIMILARITIES[name]
        super().__init__(Target(name, "value", f"the {title[0].lower()}{title[1:]}"), real, _SCORE)

    def outcomes(self, encoded: Any, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        """The likeness stands while it keeps most of its lead over that of an emptied text to the other.

        With stand-ins, each text must keep most of its likeness to the other as written.
        """
        starts = encoded.run_keeping(torch.zeros_like(keep[:1]))[0, _EACH_CHANGED].tolist()
        stands = partial(keeps_most, real=self.real)
        changed = torch.stack([~stays.all(dim=1) for stays in encoded.by_side(keep)], dim=1).tolist()
        outcomes = []
        for row, sides in zip(encoded.run_keeping(keep, probe).tolist(), changed, strict=True):
            value = row[_BOTH_CHANGED]
            if encoded.deletes and all(sides):
                holds = any(stands(row[_SCORE], start) for start in starts)
            else:
                holds = all(map(stands, row[_EACH_CHANGED], starts))
            clause = f"the similarity goes from {self.real:.2f} to {value:.2f}"
            outcomes.append(Outcome(f"{value:.3f}", holds, clause))
        return outcomes


class _Renamed(Probe):
    """A probe as one text's pass calls it."""

    def __init__(self, probe: Probe, stack: str) -> None:
        vars(self).update(vars(probe))
        self._probe, self._stack = probe, stack

    def __call__(self, site: Site, value: Tensor) -> Tensor:
        return self._probe(site._replace(stack=self._stack), value)

    def layer(self, site: Site, run: Callable[[], Any], rows: int) -> Any:
        return self._probe.layer(site._replace(stack=self._stack), run, rows)


@dataclass(frozen=True)
class _PairAttention:
    """Half of the attention starts in each text, at the places that are pooled."""

    attentions: Sequence[Attention]
    pooled: Sequence[Sequence[int]]

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        return torch.cat([self.attentions[side].direct(_maps_of(maps, side), self.pooled[side]) for side in (0, 1)]) / 2

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        return (
            torch.cat([self.attentions[side].rollout(_maps_of(maps, side), self.pooled[side]) for side in (0, 1)]) / 2
        )

    def records(self, maps: Maps) -> Sequence[AttentionRecord]:
        return [
            replace(record, name=_STACKS[side])
            for side in (0, 1)
            for record in self.attentions[side].records(_maps_of(maps, side))
        ]


def _maps_of(maps: Maps, side: int) -> Maps:
    """One text's maps, under the name that its own `Attention` knows them by."""
    return {site._replace(stack=SELF): weights for site, weights in maps.items() if site.stack == _STACKS[side]}


def _sentence_model(folder: Path, tokenizer: Any, name: str) -> "SentenceModel":
    if find_spec("sentence_transformers") is None:
        raise InputError(
            f"{name} is a sentence-transformers model, and needs that library for its score. "
            "Install it with: pip install sentence-transformers"
        )
    from heedmap.models.tasks.similarity.sentence_model import SentenceModel

    with failure_reported(f"{name} has sentence-transformers files that cannot be read"):
        return SentenceModel(folder, tokenizer, name)
