"""One input to one model, in the form that every method and check works on.

Axes: a *position* is an index along axis 1 of the inputs, counted through all inputs in order. Each position belongs
to at most one *unit*. A *target* is one column of the score.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from heedmap.attribution.chunks import in_chunks
from heedmap.attribution.errors import InputError
from heedmap.attribution.inside.network import Inside
from heedmap.attribution.maps import AttentionRecord, Floats
from heedmap.attribution.units import Target, Unit

# inputs [batch, position, ...], target indices -> gradients [some targets, batch, position, ...], targets in order
Gradients = Callable[[tuple[Tensor, ...], Sequence[int]], Iterator[tuple[Tensor, ...]]]


@dataclass(frozen=True, eq=False)
class Trace:
    """One forward pass at the real input, with its graph kept, shared by the prediction, maps and gradients."""

    inputs: tuple[Tensor, ...]  # leaves that require gradients, shaped like `Problem.inputs`
    scores: Tensor  # [target]
    maps: Sequence[Tensor] = ()  # attention weights on the path to the scores, as the network formed them


class Attention(Protocol):
    """A model's attention on one input. `mixed` is `trace().maps`, each averaged over its head axis."""

    @property
    def head_axis(self) -> int: ...

    def trace(self) -> Trace:
        """The same object at every call."""

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        """[position]: the raw weights that the target's own place gives to the input."""

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        """[position]: the weights multiplied through the layers; a layer with a residual path counts as (I + A) / 2."""

    def records(self) -> Sequence[AttentionRecord]:
        """The maps as plain data, for the result."""


@dataclass(frozen=True)
class Outcome:
    """What the model predicts after an intervention."""

    text: str  # for a person: '“1932” (93%)'
    holds: bool  # it is still what the model predicts on the real input
    clause: str = ""  # completes "Without “this”, ...", where "the model says" and "it is still" would not do


@dataclass(frozen=True, eq=False)
class Decision:
    """What a task knows about its prediction giving way, beyond `Problem.predict_without`."""

    # keep, target -> one outcome per row, where a target is judged by itself, as a generated token is
    outcomes: Callable[[Tensor, int], Sequence[Outcome]] | None = None
    # keep -> the scores and, from the same pass, how far each target leads its best rival; both [batch, target]
    scores_and_margins: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    # Such as "the documents": a target then gives way when it loses most of what all the units gave its score.
    reliance_on: str = ""


@dataclass(frozen=True)
class Head:
    """Where a head's map is among the attention records."""

    maps: str
    layer: int
    head: int


@dataclass(frozen=True, eq=False)
class Heads:
    """Switching attention heads off. `keep` is [batch, head] booleans, heads in the order of `names`."""

    names: Sequence[Head]  # one per head of each of `trace().maps`, in that order
    score: Callable[[Tensor], Tensor]  # keep -> [batch, target]
    predict: Callable[[Tensor], Sequence[Outcome]]


@dataclass(frozen=True, eq=False)
class Parts:
    """A finer division of the units, such as the tokens of words, so that both views come from one run."""

    units: Sequence[Unit]
    owners: Tensor  # [position]: the part's index, or -1
    reaches: Tensor | None = None  # [part, target] booleans, as `Problem.reaches` is for units


@dataclass(frozen=True)
class Group:
    """Units that read as one thing, such as a sentence."""

    label: str
    members: Sequence[int]


@dataclass(frozen=True)
class PathPlan:
    """Where integrated gradients starts on this model, and how far it may refine."""

    cuts: tuple[float, ...] = (0.0, 1.0)  # the first pieces of the path, from baseline (0) to input (1)
    points: int = 8  # Gauss-Legendre points on each piece
    budget: int = 256  # gradient evaluations in all


@dataclass(frozen=True, eq=False)
class HeadStart:
    """Scores that a task has already worked out."""

    scores: Mapping[float, Tensor]  # share of the way from the baseline -> [target]; 1.0 is always there
    pieces: Tensor | None = None  # accepted for programs that pass it; integrated gradients works out its own


@dataclass(frozen=True, eq=False)
class Estimate:
    """A cheap stand-in for `Problem.score_without`, where a real removal costs most of a long pass."""

    score_without: Callable[[Tensor], Tensor]  # keep -> [batch, target]
    affordable: int  # rows that a search should make do with
    chunk: int  # rows that fit in one pass


@dataclass(frozen=True)
class Case:
    """What a result says about the input and the prediction. Everything here must be plain JSON data."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    prediction: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """Float inputs, their baselines, the units a person reads, and a pure, batched score.

    The fields after `case` add what only the task knows. A method or check that needs an absent one is not offered.
    Masks called `keep` are [batch, unit] booleans on the inputs' device, with False for a removed unit.
    """

    inputs: tuple[Tensor, ...]  # each [1, position, ...]
    baselines: tuple[Tensor, ...]
    score: Callable[..., Tensor]  # (*inputs [batch, position, ...]) -> [batch, target]
    units: Sequence[Unit]
    targets: Sequence[Target]
    owners: Tensor | None = None  # [position]: the unit's index, or -1; by default, one unit per position
    baseline_name: str = "the baseline"  # completes "compared with ..."
    chunk: int = 16  # rows of `score`, with gradients, that fit in one pass
    path: PathPlan = field(default_factory=PathPlan)
    case: Case = field(default_factory=Case)

    score_without: Callable[[Tensor], Tensor] | None = None  # keep -> [batch, target]; by default, reset to baseline
    predict_without: Callable[[Tensor], Sequence[Outcome]] | None = None  # keep -> one outcome per row
    inputs_without: Callable[[Tensor], tuple[Tensor, ...]] | None = None  # where removal also changes what stays
    decision: Decision = field(default_factory=Decision)
    deletes: bool = False  # removal deletes text, so the baseline serves gradients alone
    removal: str = "Without {}"  # how a sentence opens that says what was done to some units: "With {} masked"
    protected: Sequence[int] = ()  # units that are never evidence, and that deletion tests leave in place
    anchors: Sequence[int] = ()  # protected units at which the score is read, so that they cannot be deleted
    nouns: str = "units"  # what a sentence calls them: "words", "edges"
    names: Sequence[str] = ()  # what a sentence calls each unit, where its label would not do
    reaches: Tensor | None = None  # [unit, target] booleans; False where the unit comes after the target
    groups: Sequence[Group] = ()  # what "this alone keeps the prediction" is searched over; by default, units
    two_sided: bool = False  # a fall in the score is explained as a rise is, so evidence may be negative
    parts: Parts | None = None
    attention: Attention | None = None
    maps_on_request: bool = False  # they cost a pass of their own, so a result has none until they are asked for
    heads: Heads | None = None
    scrambled: Callable[[int], "Problem"] | None = None  # seed -> the same units and targets on random weights
    gradients: Gradients | None = None  # a faster way than one backward pass per target
    running_prediction: Callable[[], Tensor] | None = None  # [unit + 1, target]: before the first unit, after each
    head_start: HeadStart | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)  # method -> why it does not apply here
    estimate: Estimate | None = None
    rounding: Tensor | None = None  # [target]: in half precision, a smaller change in score is not evidence
    inside: Inside | None = None  # for patching and the lens
    sourceless: Sequence[int] = ()  # targets that do not rest on the units, so that no evidence is sought

    def __post_init__(self) -> None:
        shapes = [tuple(x.shape) for x in self.inputs]
        if not shapes or any(len(shape) < 2 or shape[0] != 1 for shape in shapes):
            raise InputError(f"Each input must be shaped [1, position, ...], not {shapes}.")
        if shapes != [tuple(x.shape) for x in self.baselines]:
            raise InputError(f"The baselines must be shaped like the inputs, {shapes}.")
        if not all(x.is_floating_point() for x in (*self.inputs, *self.baselines)):
            raise InputError("Inputs and baselines must be floats. Embed token ids first.")
        if not self.units or not self.targets:
            raise InputError("A problem needs at least one unit and one target.")
        owned = len(self.units) if self.owners is None else len(self.owners)
        if owned != sum(self.lengths):
            raise InputError(f"The inputs have {sum(self.lengths)} positions, but units or owners cover {owned}.")

    @property
    def device(self) -> torch.device:
        return self.inputs[0].device

    @property
    def lengths(self) -> list[int]:
        return [x.shape[1] for x in self.inputs]

    @cached_property
    def unit_of(self) -> Tensor:
        """[position]: each position's unit, or -1."""
        return (torch.arange(len(self.units)) if self.owners is None else self.owners).to(self.device)

    @property
    def free_units(self) -> list[int]:
        """Those that removal can give a value: all but the anchors."""
        return sorted(set(range(len(self.units))).difference(self.anchors))

    @cached_property
    def trace(self) -> Trace:
        if self.attention is not None:
            return self.attention.trace()
        leaves = tuple(x.detach().requires_grad_() for x in self.inputs)
        with torch.enable_grad():
            return Trace(leaves, self.score(*leaves)[0])

    @cached_property
    def scores(self) -> Tensor:
        """[target]: the scores at the real input."""
        return self.head_start.scores[1.0] if self.head_start else self.trace.scores.detach()

    @cached_property
    def known_scores(self) -> dict[tuple[bool, bytes], Floats]:
        """The one cache of removals. The score is pure, so whoever asks next is spared the pass."""
        return {}

    @cached_property
    def known_outcomes(self) -> dict[tuple[frozenset[int], int | None], Outcome]:
        return {}

    def pool(self, values: Tensor) -> Tensor:
        """[position, target] -> [unit, target], by summing."""
        return sum_by_owner(values, self.unit_of, len(self.units))

    def blend(self, shares: Tensor) -> tuple[Tensor, ...]:
        """Inputs that lie `shares` [batch, position] of the way from the baseline to the real input."""
        return tuple(
            torch.lerp(baseline, x, share.to(x.dtype).reshape(*share.shape, *[1] * (x.dim() - 2)))
            for x, baseline, share in zip(self.inputs, self.baselines, shares.split(self.lengths, dim=1), strict=True)
        )

    def scores_keeping(self, keep: Tensor, stage: str | None = "Removing units") -> Tensor:
        """[batch, target]: the scores with units removed."""
        with torch.no_grad():
            return in_chunks(self.score_without or self._score_at_baseline, keep.to(self.device), self.chunk, stage)

    def outcomes_keeping(self, keep: Tensor) -> list[Outcome]:
        if self.predict_without is None:
            raise InputError("This model cannot predict with units removed.")
        with torch.no_grad():
            return [
                outcome for rows in keep.to(self.device).split(self.chunk) for outcome in self.predict_without(rows)
            ]

    def positions_kept(self, keep: Tensor) -> Tensor:
        """[batch, unit] -> [batch, position]. Positions of no unit always stay."""
        return torch.nn.functional.pad(keep, (0, 1), value=True)[:, self.unit_of]

    def _score_at_baseline(self, keep: Tensor) -> Tensor:
        return self.score(*self.blend(self.positions_kept(keep)))


def sum_by_owner(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Add up the rows of `values` by `owners`, leaving out those owned by -1."""
    return values.new_zeros(count + 1, *values.shape[1:]).index_add_(0, owners.to(values.device) + 1, values)[1:]
