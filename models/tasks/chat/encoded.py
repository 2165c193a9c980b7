"""A prompt with its answer, scored with units deleted from the prompt.

On a local model, a real deletion reads the prompt again from that unit on. Masking the unit's keys in the cache reads
only the question and the answer again, so that serves as the estimate which guides a search.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache

from heedmap.attribution.catalogue import GRADIENT_METHODS
from heedmap.attribution.kernels import is_rough
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import Estimate, Layout
from heedmap.attribution.units import Outcome, Target, Unit
from heedmap.attribution.wording import enumerated
from heedmap.models.backbones.hugging_face.chat import TOKENS_AT_ONCE, ChatBackbone
from heedmap.models.backbones.hugging_face.model import IMPLEMENTATION, attention_set_to
from heedmap.models.core.encoded import ROLLOUT_METHODS, Encoded, Readout
from heedmap.models.tasks.chat.answer import Answer
from heedmap.models.tasks.chat.prompt import Prompt
from heedmap.models.tasks.chat.schema import source_name

FEWEST_ESTIMATES = 9
_PASSES_FOR_ESTIMATES = 1.5  # the estimates together read this many times the input's tokens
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

    prompt: Prompt
    units: Sequence[Unit]
    nouns: str
    answers: Sequence[Answer]  # the answer, and any that it is set against. The output has one after the other

    baseline_name = "the prompt with that text deleted"
    chunk, deletes = 1, True
    route = "exact"  # as a result's settings name it
    blur = "The model runs in half precision. A value that is within its rounding is shown as 0."

    @property
    def warnings(self) -> Sequence[str]:
        return ()

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        prompts = [self.prompt.without(self.deleted(switches > 0.5)) for switches in inputs[0]]
        return torch.cat([self.scored(prompts, answer) for answer in self.answers], dim=1)

    def on(self, network: nn.Module) -> Self:
        raise ValueError("only a local model can be replaced")

    def deleted(self, keep: Tensor) -> list[Unit]:
        return list(compress(self.units, (~keep).tolist()))

    def scored(self, prompts: Sequence[str], answer: Answer) -> Tensor:
        """[prompt, token]: the log-probability of each of the answer's tokens. No prompt is read twice for it."""
        if is_rough():
            return self._scored(prompts, answer.ids)
        keys = [hash((prompt, *answer.ids)) for prompt in prompts]  # or every long prompt would be kept
        if new := {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in self._scores}:
            self._scores.update(zip(new, self._scored(list(new.values()), answer.ids), strict=True))
        return torch.stack([self._scores[key] for key in keys])

    def estimate(self, readout: Readout) -> Estimate:
        """With nothing cheaper, real deletions, and as few as a search can do with."""
        return Estimate(lambda keep: readout.score(self.run_keeping(keep)), FEWEST_ESTIMATES, self.chunk, is_exact=True)

    @abstractmethod
    def errors(self, answer: Answer) -> Tensor:
        """[token]: the change in each log-probability that the model's imprecision can make by itself."""

    @abstractmethod
    def _scored(self, prompts: Sequence[str], answer: Sequence[int]) -> Tensor: ...

    def _lay_out(self, device: torch.device, no_masking: str | None) -> None:
        self.layout = Layout(
            self.units,
            torch.arange(len(self.units)),
            protected=[at for at, unit in enumerate(self.units) if "question" in unit.details],
            nouns=self.nouns,
            names=[source_name(unit, self.prompt.conversation.titles) for unit in self.units],
        )
        self.inputs = (torch.ones(1, len(self.units), device=device),)
        self.baselines = (torch.zeros_like(self.inputs[0]),)
        refusals = dict.fromkeys(GRADIENT_METHODS, _NO_GRADIENTS) | dict.fromkeys(ROLLOUT_METHODS, _NO_WHOLE_MAPS)
        self.refusals = refusals | ({"key_masking": no_masking} if no_masking else {})
        self._scores: dict[int, Tensor] = {}


@dataclass(eq=False)
class LocalChat(EncodedChat):
    """On a network of this machine. It takes that network's turn for each pass, so it can serve as a screen."""

    backbone: ChatBackbone
    token_owners: Tensor | None  # [token of the prompt]: its unit, or -1
    cache: DynamicCache | None  # it has read the prompt, or is None where the model's cannot be reused
    running: Callable[[], AbstractContextManager[None]]

    def __post_init__(self) -> None:
        can_mask = self.cache is not None and self.token_owners is not None
        self.network, self.route = self.backbone.network, "cached" if can_mask else "exact"
        self._lay_out(self.backbone.generator.device, None if can_mask else _NO_MASKING)
        self._largest: dict[tuple[int, ...], Tensor] = {}  # by answer: [token], the largest logit after the real prompt

    @property
    def warnings(self) -> Sequence[str]:
        return self.backbone.generator.warnings if self.backbone.generator.reads_alone else ()

    def on(self, network: nn.Module) -> Self:
        backbone = self.backbone.on(network)
        return replace(self, backbone=backbone, cache=backbone.read(self.prompt.ids))

    def errors(self, answer: Answer) -> Tensor:
        (log_probabilities,) = self.scored([self.prompt.text], answer)
        error = torch.finfo(self.backbone.generator.precision).eps if self.backbone.is_half_precision else 0
        # Rounding moves a logit in proportion to its size, and that moves a log-probability only where there is doubt.
        return _ROUNDING_ERRORS * error * self._largest[*answer.ids].abs() * -log_probabilities.expm1()

    def estimate(self, readout: Readout) -> Estimate:
        """By masked keys, where there are any."""
        if self.cache is None or (owners := self.token_owners) is None:
            return super().estimate(readout)
        cached = self.prompt.question_start(owners)

        def masked(keep: Tensor) -> Tensor:
            shown = functional.pad(keep.cpu(), (0, 1), value=True)[:, owners]
            scores = []
            for answer in self.answers:
                visible = functional.pad(shown, (0, len(answer.ids) - 1), value=True)
                with self.running():
                    scores.append(self.backbone.score(self.prompt.ids, answer.ids, self.cache, cached, visible)[0])
            return readout.score(torch.cat(scores, dim=1))

        length = len(self.prompt.ids) + max(len(answer.ids) for answer in self.answers)
        rerun = length - cached
        affordable = max(int(_PASSES_FOR_ESTIMATES * length / rerun), FEWEST_ESTIMATES)
        keys = _KEYS_AT_ONCE_ON_CPU if self.inputs[0].is_cpu else _KEYS_AT_ONCE
        return Estimate(masked, affordable, chunk=max(min(TOKENS_AT_ONCE // rerun, keys // length), 1))

    def _scored(self, prompts: Sequence[str], answer: Sequence[int]) -> Tensor:
        """What a prompt shares with the start of the real one is not read again."""
        rows = []
        for prompt in prompts:
            ids = self.prompt.template.ids_of(prompt)
            with self.running():
                scores, largest = self.backbone.score(ids, answer, self.cache, self.prompt.shared_with(ids))
            if prompt == self.prompt.text:
                self._largest[*answer] = largest[0]
            rows.append(scores)
        return torch.cat(rows)


def spelling_of(answers: Sequence[Answer]) -> Tensor:
    """[token, target]: what each token of the output adds to each score. An answer's rival counts against it."""
    first, *others = answers
    return torch.cat([first.spelling.float(), *(-other.spelling.float() for other in others)])


class AnswerReadout(Readout):
    """The log-probability of each part of the answer, given all that comes before it."""

    def __init__(self, targets: Sequence[Target], spelling: Tensor) -> None:
        self.targets, self.spelling = targets, spelling

    def score(self, output: Tensor) -> Tensor:
        return output @ self.spelling.to(output)

    def rounding(self, encoded: EncodedChat) -> Tensor:
        """[part]: the change in each score that imprecision can make by itself, and 0 in full precision."""
        by_token = torch.cat([encoded.errors(answer) for answer in encoded.answers])
        return (by_token**2 @ self.spelling.to(by_token).abs()).sqrt()

    def outcomes(self, encoded: EncodedChat, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        raise ValueError("a score alone predicts nothing")


class WrittenReadout(AnswerReadout):
    """Its prediction is what the model writes."""

    def __init__(
        self,
        answer: Answer,
        own: str | None,
        write: Callable[[Sequence[Sequence[Unit]]], list[str]],
        is_same: Callable[[str, str], bool],
    ) -> None:
        """`own` is the model's own answer, if it is known. `write` gives its answer without each set of units."""
        super().__init__(answer.targets, answer.spelling)
        self._own, self._write, self._is_same = own, write, is_same

    def outcomes(self, encoded: EncodedChat, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        if self._own is None:
            (self._own,) = self._write([()])
        texts = self._write(list(map(encoded.deleted, keep)))
        return [Outcome(f"“{text}”" if text.strip() else "no answer", self._is_same(self._own, text)) for text in texts]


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

    encoded: LocalChat
    readout: AnswerReadout

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        (target,) = places
        return torch.stack([weights[0].mean(dim=0) for weights in self.maps.values()]).mean(dim=0)[target, :-1]

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        raise ValueError(_NO_WHOLE_MAPS)

    def promise(self) -> Tensor:
        """[unit, target]. A few heads of the later layers copy from a source, so their sharpest attention shows it."""
        layers = list(self.maps.values())
        return torch.cat(layers[len(layers) // 2 :]).square().mean(dim=(0, 1)).T[:-1]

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
        encoded, answer = self.encoded, self.encoded.answers[0].ids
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
