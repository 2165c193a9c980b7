"""A prompt with its answer, scored with units deleted from the prompt.

A real deletion reads the prompt again from that unit on. Masking the unit's keys in the cache reads only the question
and the answer again, so that serves as the estimate which guides a search.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache

from heedmap.attribution.catalogue import GRADIENT_METHODS
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import Estimate, Layout
from heedmap.attribution.units import Outcome, Target, Unit
from heedmap.attribution.wording import enumerated
from heedmap.models.backbones.hugging_face.chat import TOKENS_AT_ONCE, ChatBackbone
from heedmap.models.backbones.hugging_face.model import IMPLEMENTATION, attention_set_to
from heedmap.models.core.encoded import ROLLOUT_METHODS, Encoded, Readout
from heedmap.models.tasks.chat.answer import own_reply
from heedmap.models.tasks.chat.prompt import Prompt
from heedmap.models.tasks.chat.schema import source_name

_PASSES_FOR_ESTIMATES = 1.5  # the estimates together read this many times the input's tokens
_FEWEST_ESTIMATES = 9
_KEYS_AT_ONCE = 16_384  # over all the rows of a masked pass
_KEYS_AT_ONCE_ON_CPU = 8_192  # larger copies of the cache get fresh pages from the system at every layer
_ROUNDING_ERRORS = 2  # a change within this many is no change

_NO_GRADIENTS = "units are deleted from a chat model's prompt, and a deletion has no gradient"
_NO_WHOLE_MAPS = "it needs every attention map, whose size grows with the square of the documents' length"
_NO_MASKING = "this model's cache cannot be masked, or its template rewrites the text, so every removal is a real one"

_ELSEWHERE = "(all else)"  # the template, the question and the answer so far
_LONGEST_LABEL = 60


@dataclass(eq=False)
class EncodedChat(Encoded):
    """A prompt with its answer. The input is a switch for each unit, and the output each token's log-probability."""

    backbone: ChatBackbone
    prompt: Prompt
    units: Sequence[Unit]
    token_owners: Tensor | None  # [token of the prompt]: its unit, or -1
    nouns: str
    answers: Sequence[Sequence[int]]  # the answer, and any that it is set against. The output has one after the other
    cache: DynamicCache | None  # it has read the prompt, or is None where the model's cannot be reused

    baseline_name = "the prompt with that text deleted"
    chunk, deletes = 1, True

    def __post_init__(self) -> None:
        self.network, titles = self.backbone.network, self.prompt.conversation.titles
        self.layout = Layout(
            self.units,
            torch.arange(len(self.units)),
            protected=[at for at, unit in enumerate(self.units) if "question" in unit.details],
            nouns=self.nouns,
            names=[source_name(unit, titles) for unit in self.units],
        )
        self.inputs = (torch.ones(1, len(self.units), device=self.backbone.generator.device),)
        self.baselines = (torch.zeros_like(self.inputs[0]),)
        self.can_mask = self.cache is not None and self.token_owners is not None
        refusals = dict.fromkeys(GRADIENT_METHODS, _NO_GRADIENTS) | dict.fromkeys(ROLLOUT_METHODS, _NO_WHOLE_MAPS)
        self.refusals = refusals if self.can_mask else refusals | {"key_masking": _NO_MASKING}
        self._scores: dict[int, tuple[Tensor, Tensor]] = {}  # by a hash, or every long prompt would be kept

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return torch.cat([self.after(self.prompt_keeping(switches > 0.5)) for switches in inputs[0]])

    def on(self, network: nn.Module) -> Self:
        backbone = self.backbone.on(network)
        return replace(self, backbone=backbone, cache=backbone.read(self.prompt.ids))

    def prompt_keeping(self, keep: Tensor) -> str:
        return self.prompt.without(list(compress(self.units, (~keep).tolist())))

    def after(self, prompt: str) -> Tensor:
        """[1, token]: the answers after this prompt."""
        return torch.cat([self.scored(prompt, answer)[0] for answer in self.answers], dim=1)

    def scored(self, prompt: str, answer: Sequence[int]) -> tuple[Tensor, Tensor]:
        """As `ChatBackbone.score`. What a prompt shares with the start of the real one is not read again."""
        if (key := hash((prompt, *answer))) not in self._scores:
            ids = self.prompt.template.ids_of(prompt)
            self._scores[key] = self.backbone.score(ids, answer, self.cache, self.prompt.shared_with(ids))
        return self._scores[key]

    def estimate(self, readout: Readout) -> Estimate:
        """By masked keys. A model that has none to mask gets real deletions, and as few as a search can do with."""
        if self.cache is None or (owners := self.token_owners) is None:
            return Estimate(lambda keep: readout.score(self.run_keeping(keep)), _FEWEST_ESTIMATES, 1)
        cached = self.prompt.question_start(owners)

        def masked(keep: Tensor) -> Tensor:
            shown = functional.pad(keep.cpu(), (0, 1), value=True)[:, owners]
            scores = []
            for answer in self.answers:
                visible = functional.pad(shown, (0, len(answer) - 1), value=True)
                scores.append(self.backbone.score(self.prompt.ids, answer, self.cache, cached, visible)[0])
            return readout.score(torch.cat(scores, dim=1))

        length = len(self.prompt.ids) + max(map(len, self.answers))
        rerun = length - cached
        affordable = max(int(_PASSES_FOR_ESTIMATES * length / rerun), _FEWEST_ESTIMATES)
        keys = _KEYS_AT_ONCE_ON_CPU if self.inputs[0].is_cpu else _KEYS_AT_ONCE
        return Estimate(masked, affordable, chunk=max(min(TOKENS_AT_ONCE // rerun, keys // length), 1))


class AnswerReadout(Readout):
    """The log-probability of each part of the answer, given all that comes before it."""

    def __init__(self, targets: Sequence[Target], spelling: Tensor, limit: int, own: str | None) -> None:
        """`spelling` is [token, part]. `own` is the model's own answer, if it is known."""
        self.targets, self.spelling, self._limit, self._own = targets, spelling, limit, own

    def score(self, output: Tensor) -> Tensor:
        return output @ self.spelling.to(output)

    def rounding(self, encoded: EncodedChat) -> Tensor:
        """[part]: the change in each score that half precision can make by itself, and 0 in full precision."""
        scored = (encoded.scored(encoded.prompt.text, answer) for answer in encoded.answers)
        log_probabilities, largest = (torch.cat(each, dim=1)[0] for each in zip(*scored, strict=True))
        error = torch.finfo(encoded.backbone.generator.precision).eps if encoded.backbone.is_half_precision else 0
        # Rounding moves a logit in proportion to its size, and that moves a log-probability only where there is doubt.
        by_token = error * largest.abs() * -log_probabilities.expm1()
        return _ROUNDING_ERRORS * (by_token**2 @ self.spelling.to(by_token).abs()).sqrt()

    def outcomes(self, encoded: EncodedChat, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        backbone = encoded.backbone

        def answer(kept: Tensor) -> str:
            prompt = encoded.prompt_keeping(kept)
            ids = backbone.write(encoded.prompt.template.ids_of(prompt), self._limit)
            return own_reply(prompt, backbone.tokenizer.decode(ids, skip_special_tokens=True))[1]

        if self._own is None:
            self._own = answer(torch.ones_like(keep[0]))
        return [Outcome(f"“{text}”" if text.strip() else "no answer", text == self._own) for text in map(answer, keep)]


class ContrastReadout(AnswerReadout):
    """The log-odds of one whole answer against another. The prediction is which of the two the model prefers."""

    def __init__(self, answer: str, other: str, spelling: Tensor, output: Tensor) -> None:
        """`spelling` is 1 for the answer's tokens and -1 for the other's. `output` is at the real input."""
        self.spelling, self.margins, self._answers = spelling, self.score, (answer, other)
        self._is_preferred = bool(self.score(output) > 0)
        about = f"{enumerated([answer])} rather than {enumerated([other])}"
        self.targets = [Target(answer, "log_odds", about, is_predicted=self._is_preferred)]

    def outcomes(self, encoded: EncodedChat, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        outcomes = []
        for is_preferred in (self.score(encoded.run_keeping(keep))[:, 0] > 0).tolist():
            holds, text = is_preferred == self._is_preferred, enumerated([self._answers[not is_preferred]])
            outcomes.append(Outcome(text, holds, f"the model {'still ' if holds else ''}prefers {text}"))
        return outcomes


@dataclass(frozen=True, eq=False)
class PooledAttention:
    """Attention from the answer to the units: the mean over a target's tokens, and the sum over a unit's."""

    encoded: EncodedChat
    readout: AnswerReadout

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        (target,) = places
        return torch.stack([weights[0].mean(dim=0) for weights in self.maps.values()]).mean(dim=0)[target, :-1]

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        raise ValueError(_NO_WHOLE_MAPS)

    def records(self, maps: Maps) -> Sequence[AttentionMaps]:
        units, targets = self.encoded.layout.units, self.readout.targets
        query = Axis("Answer", [_short(target.label) for target in targets], [-1] * len(targets))
        key = Axis("Sources", [*(_short(unit.label) for unit in units), _ELSEWHERE], [*range(len(units)), -1])
        pooled = [weights[0].cpu().numpy() for weights in self.maps.values()]
        return [
            AttentionMaps.of("Answer to sources", [f"Layer {site.layer + 1}" for site in self.maps], query, key, pooled)
        ]

    @cached_property
    def maps(self) -> Maps:
        """From a pass of their own, which pools each map as it is formed, so that no whole one is kept."""
        encoded, answer = self.encoded, self.encoded.answers[0]
        spelling = self.readout.spelling[: len(answer)]
        assert encoded.token_owners is not None
        ids, count = [*encoded.prompt.ids, *answer[:-1]], len(encoded.layout.units)
        columns = torch.full((len(ids),), count)
        columns[: len(encoded.token_owners)] = encoded.token_owners % (count + 1)
        rows = torch.zeros(len(ids), spelling.shape[1])
        rows[-len(spelling) :] = spelling / spelling.sum(dim=0)
        maps: dict[nn.Module, Tensor] = {}

        def pool(module: nn.Module, weights: Tensor) -> Tensor:
            queries, keys = weights.shape[2:]  # the queries are the latest of the keys
            by_target = rows[keys - queries : keys].T.to(weights) @ weights
            pooled = maps.setdefault(module, weights.new_zeros(*by_target.shape[:3], count + 1))
            pooled.index_add_(3, columns[:keys].to(weights.device), by_target)
            return weights

        with attention_set_to(encoded.network, IMPLEMENTATION), encoded.backbone.generator.probed(pool):
            list(encoded.backbone.logits(ids, 1, encoded.cache, len(encoded.prompt.ids) - 1))
        sites = sorted(site for own in encoded.backbone.generator.sites.values() for site in own)
        return dict(zip(sites, maps.values(), strict=False))


def _short(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
