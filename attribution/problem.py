"""One input to one model, in the form that every method and check works on.

Axes: a *position* is an index along axis 1 of the inputs, counted through all inputs in order. Each position belongs
to at most one *unit*. A *target* is one column of the score. A mask called `keep` is [batch, unit] booleans on the
inputs' device, with False for a removed unit.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, is_out_of_memory
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.internals.network import Internals
from heedmap.attribution.maps import AttentionRecord, Floats
from heedmap.attribution.probe import Attention, Trace
from heedmap.attribution.units import Outcome, Target, Unit

Result = TypeVar("Result")
# inputs [batch, position, ...], target indices -> gradients [some targets, batch, position, ...], targets in order
Gradients = Callable[[tuple[Tensor, ...], Sequence[int]], Iterator[tuple[Tensor, ...]]]


@dataclass(frozen=True)
class Group:
    """Units that read as one thing, such as a sentence."""

    label: str
    members: Sequence[int]


@dataclass(frozen=True, eq=False)
class Layout(Sequence[Unit]):
    """A sequence of units that also says how the inputs' positions make them up."""

    units: Sequence[Unit]
    owners: Tensor  # [position]: the unit's index, or -1 for a position of no unit, such as a special token
    parts: "Layout | None" = None  # a finer division, such as the tokens of words, so that one run gives both views
    groups: Sequence[Group] = ()  # what "this alone keeps the prediction" is searched over; by default, units
    protected: Sequence[int] = ()  # units that are never evidence, and that deletion tests leave in place
    anchors: Sequence[int] = ()  # protected units at which the score is read, so that they cannot be deleted
    reaches: Tensor | None = None  # [unit, target] booleans; False where the unit comes after the target
    nouns: str = "units"  # what a sentence calls them: "words", "edges"
    names: Sequence[str] = ()  # what a sentence calls each unit, where its label would not do
    partly_covered: Collection[str] = ()  # kinds of text that keep something when all their units are removed

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, index: Any) -> Any:
        return self.units[index]

    def positions_kept(self, keep: Tensor) -> Tensor:
        """[batch, unit] -> [batch, position]. Positions of no unit always stay."""
        return functional.pad(keep, (0, 1), value=True)[:, self.owners.to(keep.device)]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A cheap stand-in for `Removal.score`, where a real removal costs most of a long pass."""

    score: Callable[[Tensor], Tensor]  # keep -> [batch, target]
    affordable: int  # rows that a search should make do with
    chunk: int  # rows that fit in one pass
    is_exact: bool = False  # it makes real removals, so whatever it has measured costs nothing more
    budget: int | None = None  # it is another model's guess, and only so many real removals are affordable
    promise: Callable[[], Tensor] | None = None  # [unit, target]: a still cheaper hint of which units to start with


@dataclass(frozen=True, eq=False, kw_only=True)
class Removal:
    """The model with units gone. Left as it is, it resets them to their baseline and knows only the score."""

    score: Callable[[Tensor], Tensor] | None = None  # keep -> [batch, target]
    predict: Callable[[Tensor], Sequence[Outcome]] | None = None  # keep -> one outcome per row
    # keep, target -> one outcome per row, where a target is judged by itself, as a generated token is
    predict_target: Callable[[Tensor, int], Sequence[Outcome]] | None = None
    # keep -> the scores and, from the same pass, how far each target leads its runner-up; both [batch, target]
    scores_and_margins: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
    inputs: Callable[[Tensor], tuple[Tensor, ...]] | None = None  # keep -> inputs, where removal changes what stays
    running: Callable[[], Tensor] | None = None  # [unit + 1, target]: the prediction before any unit, and after each
    with_baselines: "Callable[[tuple[Tensor, ...]], Removal] | None" = None  # the same, resetting units to these
    estimate: Estimate | None = None
    deletes: bool = False  # text is really deleted, so the baseline serves gradients alone
    phrase: str = "Without {}"  # how a sentence opens that says what was done to some units: "With {} masked"
    reliance_on: str = ""  # such as "the documents": a target gives way when it loses most of what the units gave it

    # The one cache of removals. The score is pure, so whoever asks next is spared the pass.
    known_scores: dict[tuple[bool, bytes], Floats] = field(default_factory=dict, init=False, repr=False)
    known_outcomes: dict[tuple[frozenset[int], int | None], Outcome] = field(
        default_factory=dict, init=False, repr=False
    )


@dataclass(frozen=True)
class InputForm:
    """How the network itself takes one of the inputs, which is how a user gives baselines for it."""

    is_tokens: bool = False  # it takes ids, and the problem has their vectors
    shape: Sequence[int | None] = ()  # with None for the batch, where it differs from the problem's
    positions: Callable[[Tensor], Tensor] = Tensor.clone  # from that shape to [batch, position, ...]


@dataclass(frozen=True)
class PathPlan:
    """Where integrated gradients starts on this model, and how far it may refine."""

    cuts: tuple[float, ...] = (0.0, 1.0)  # the first pieces of the path, from baseline (0) to input (1)
    points: int = 8  # Gauss-Legendre points on each piece
    budget: int = 256  # gradient evaluations in all


@dataclass(frozen=True, eq=False, kw_only=True)
class Shortcuts:
    """What a task knows that saves passes."""

    first_pass: Trace[Any] | None = None  # at the real input. Its output is the scores, [1, target]
    baseline_scores: Tensor | None = None  # [target]
    gradients: Gradients | None = None  # a faster way than one backward pass for each target
    key_units: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by stack: each attention key's unit, or -1
    path: PathPlan = field(default_factory=PathPlan)


@dataclass(frozen=True)
class Case:
    """What a result says about the input and the prediction, as plain JSON data.

        Case(inputs={"rooms": 3}, prediction={"label": "dear"}, baseline_name="an average flat")

    Args:
        inputs: The user's input, by the names of its arguments.
        prediction: What the model said, as `model.predict` gives it.
        context: Anything else that a view of the result needs.
        settings: Choices that shaped the problem, such as its baseline.
        warnings: Sentences that are shown with the result.
        baseline_name: What the baseline stands for. It completes "compared with ...".
    """

    inputs: Mapping[str, Any] = field(default_factory=dict)
    prediction: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    baseline_name: str = "the baseline"


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """One input to one model: float inputs, their baselines, a pure and batched score, its units and its targets.

        x = torch.tensor([[1.2, -0.4]])
        units = [Unit("feature", "rooms"), Unit("feature", "floor")]
        Problem(inputs=(x,), baselines=(x * 0,), score=network, units=units, targets=[Target("rent")])

    The first five arguments are enough for every gradient and removal method, and for the checks. A method or an
    experiment that needs an absent part is not offered.

    Args:
        inputs: Float tensors, each [1, position, ...].
        baselines: What stands for "nothing" in each input, in the same shape.
        score: A function from a batch of each input to [batch, target].
        units: What a person reads: one for each position, or a `Layout` that says which positions make up each.
        targets: One for each column of the score.
        case: What the result records about the input and the prediction.
        chunk: How many rows of `score`, with gradients, fit in one pass.
        removal: How to score and predict with units gone.
        attention: How the attention maps of the first pass connect the output to the input.
        internals: The way into the network, for head ablation, patching and the lens.
        mapped: Gives the same problem with those two, where the maps are so large that they are made only on request.
        shortcuts: Passes that have been made already, and faster ways to others.
        scrambled: A function from a seed to the same problem on random weights, for the randomisation check.
        network: The module that `score` runs, for Captum's methods that hook its layers.
        forms: How the network itself takes each input, for baselines that a user gives.
        refusals: Why a method does not apply here, by its name.
        reviewed: Adds to a result's context what depends on its values, such as whether a cited source bears it out.
        retested: Given each target's challenge, gives it as another model's experiment decides it.
    """

    inputs: tuple[Tensor, ...]
    baselines: tuple[Tensor, ...]
    score: Callable[..., Tensor]
    units: Sequence[Unit]
    targets: Sequence[Target]

    case: Case = field(default_factory=Case)
    chunk: int = 16
    removal: Removal = field(default_factory=Removal)
    attention: Attention | None = None
    internals: Internals | None = None
    mapped: Callable[[], "Problem"] | None = None
    shortcuts: Shortcuts = field(default_factory=Shortcuts)
    scrambled: Callable[[int], "Problem"] | None = None
    network: nn.Module | None = None
    forms: Sequence[InputForm] = ()
    refusals: Mapping[str, str] = field(default_factory=dict)
    reviewed: Callable[[Explanation], Explanation] | None = None
    retested: Callable[[Sequence[Mapping[str, Any]]], list[dict[str, Any]]] | None = None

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
        if (owned := len(self.layout.owners)) != sum(self.lengths):
            raise InputError(f"The inputs have {sum(self.lengths)} positions, but units or owners cover {owned}.")
        # A copy starts with an empty cache, so a changed problem never answers with another's removals.
        object.__setattr__(self, "removal", replace(self.removal))

    @property
    def device(self) -> torch.device:
        return self.inputs[0].device

    @property
    def lengths(self) -> list[int]:
        return [x.shape[1] for x in self.inputs]

    @cached_property
    def layout(self) -> Layout:
        return self.units if isinstance(self.units, Layout) else Layout(self.units, torch.arange(len(self.units)))

    @cached_property
    def unit_of(self) -> Tensor:
        """[position]: each position's unit, or -1."""
        return self.layout.owners.to(self.device)

    @property
    def offsets(self) -> list[Tensor]:
        """Each input, less its baseline."""
        return [x - baseline for x, baseline in zip(self.inputs, self.baselines, strict=True)]

    @property
    def free_units(self) -> list[int]:
        """Those that removal can give a value: all but the anchors."""
        return sorted(set(range(len(self.units))).difference(self.layout.anchors))

    @cached_property
    def work(self) -> int:
        """Roughly the multiplications in one pass. It is counted and not timed, so every machine searches alike."""
        layers = (one for one in self.network.modules() if not isinstance(one, nn.Embedding)) if self.network else ()
        positions = sum(self.lengths) + len(self.targets) - 1  # a generator reads each token that it has written
        return positions * sum(weight.numel() for one in layers for weight in one.parameters(recurse=False))

    @cached_property
    def trace(self) -> Trace[Any]:
        """A pass at the real input with its graph, which all one-pass methods share. Its output is the scores."""
        first = self.shortcuts.first_pass
        if first is not None and (first.output.requires_grad or self.attention is not None):
            return first
        leaves = tuple(x.detach().requires_grad_() for x in self.inputs)
        with torch.enable_grad():
            return Trace(None, leaves, self.score(*leaves))

    @cached_property
    def scores(self) -> Tensor:
        """[target]: the scores at the real input."""
        return (self.shortcuts.first_pass or self.trace).output[0].detach()

    def with_maps(self) -> "Problem":
        """With whatever attention and internals it can have."""
        return self.mapped() if self.mapped else self

    def attention_records(self) -> tuple[AttentionRecord, ...]:
        """The attention maps as plain data, for a result."""
        return tuple(self.attention.records(self.trace.plain_maps)) if self.attention else ()

    def pool(self, values: Tensor) -> Tensor:
        """[position, target] -> [unit, target], by summing."""
        return sum_by_owner(values, self.unit_of, len(self.units))

    def blend(self, shares: Tensor) -> tuple[Tensor, ...]:
        """Inputs that lie `shares` [batch, position] of the way from the baseline to the real input."""
        return tuple(
            torch.lerp(baseline, x, share.to(x.dtype).reshape(*share.shape, *[1] * (x.dim() - 2)))
            for x, baseline, share in zip(self.inputs, self.baselines, shares.split(self.lengths, dim=1), strict=True)
        )

    def positions_kept(self, keep: Tensor) -> Tensor:
        """[batch, unit] -> [batch, position]"""
        return self.layout.positions_kept(keep)

    def scores_keeping(self, keep: Tensor, stage: str | None = "Removing units") -> Tensor:
        """[batch, target]: the scores with units removed."""
        with torch.no_grad():
            return in_chunks(self.removal.score or self._score_at_baseline, keep.to(self.device), self.chunk, stage)

    def outcomes_keeping(self, keep: Tensor) -> list[Outcome]:
        """What the model predicts with units removed, for each row."""
        if (predict := self.removal.predict) is None:
            raise InputError("This model cannot predict with units removed.")
        with torch.no_grad():
            return [outcome for rows in keep.to(self.device).split(self.chunk) for outcome in predict(rows)]

    def _score_at_baseline(self, keep: Tensor) -> Tensor:
        return self.score(*self.blend(self.positions_kept(keep)))


def sum_by_owner(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Add up the rows of `values` by `owners`, leaving out those owned by -1."""
    return values.new_zeros(count + 1, *values.shape[1:]).index_add_(0, owners.to(values.device) + 1, values)[1:]


def in_chunks(run: Callable[[Tensor], Tensor], rows: Tensor, size: int, stage: str | None = None) -> Tensor:
    """`run(rows)`, at most `size` rows at a time. A chunk that does not fit on the GPU is halved and tried again."""
    results = []
    done = 0
    while done < len(rows):
        if stage:
            progress.report(stage, done, len(rows))
        try:
            results.append(run(rows[done : done + size]))
        except RuntimeError as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            size = max(min(size, len(rows) - done) // 2, 1)
        else:
            done += size
    return torch.cat(results)


def within_memory(run: Callable[[int], Result], rows: int) -> Result:
    """`run(rows)`, for work that makes its own chunks. It starts again with half as many rows while they do not fit."""
    while rows > 1:
        try:
            return run(rows)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            rows //= 2
    return run(1)


def by_shape(run: Callable[[list[int]], Iterable[Result]], shapes: Iterable[Hashable]) -> list[Result]:
    """A result for each row, in order. `run` takes the numbers of all rows of one shape at once, so none is padded."""
    alike: dict[Hashable, list[int]] = {}
    for row, shape in enumerate(shapes):
        alike.setdefault(shape, []).append(row)
    results = {row: result for rows in alike.values() for row, result in zip(rows, run(rows), strict=True)}
    return [results[row] for row in range(len(results))]


def rows_per_pass(floats_per_row: int, device: torch.device, most: int = 256) -> int:
    """How many rows to run at once, given roughly how many floats of activations one row keeps for backward."""
    budget = 2**30 if device.type == "cuda" else 2**26
    return max(1, min(most, budget // max(floats_per_row, 1)))
