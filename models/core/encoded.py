"""The two halves of every task: an input that is ready to run, and what is read from the network's output.

`build_problem` joins an `Encoded` and a `Readout` into the `Problem` that methods and checks work on.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import LeftOutError
from heedmap.attribution.internals.network import Choices, Internals
from heedmap.attribution.probe import Attention, Maps, Probe, Trace
from heedmap.attribution.problem import (
    Case,
    Estimate,
    Gradients,
    InputForm,
    Layout,
    PathPlan,
    Problem,
    Removal,
    Shortcuts,
)
from heedmap.attribution.units import Outcome, Target
from heedmap.models.core.weights import is_offloaded, quantised_layers
from heedmap.models.text.attention import TransformerAttention

Network = TypeVar("Network", bound=nn.Module)

ROLLOUT_METHODS = ("attention_rollout", "gradient_attention")
MOST_NOISE = 2**20  # numbers drawn afresh; past these, matrices are scrambled in the memory that they already have


class Encoded(ABC):
    """One input on one network: a text, a source with its output, a subgraph or a stay.

    It has one baseline, where gradient paths start. Removal puts that in a unit's place, unless it `deletes`.
    """

    network: nn.Module
    layout: Layout
    inputs: tuple[Tensor, ...]  # each [1, position, ...]
    baselines: tuple[Tensor, ...]
    baseline_name: str
    chunk: int  # rows that fit in one pass
    deletes = False  # `run_keeping` runs the text as it would be retyped without those units
    resets = False  # `run_keeping` only puts `baselines` in their place, so that others could serve
    reads_tokens = False  # the inputs are tokens' vectors
    removal = ""  # `Removal.phrase`, where a unit is neither deleted text nor simply replaced by the baseline
    attention: Attention | None = None  # None where the network gives no attention maps
    refusals: Mapping[str, str] = MappingProxyType({})  # method -> why it does not apply
    running_prediction: Callable[[], Tensor] | None = None  # for a network that predicts after every unit
    can_be_patched = True  # not where part of the output comes from passes that no probe sees
    lens_from = 0  # the first layer whose states are of the kind that the model's head reads

    @property
    def running_network(self) -> nn.Module:
        """The modules that `run` calls, where a hook takes effect."""
        return self.network

    @property
    def forms(self) -> Sequence[InputForm]:
        """How the network itself takes each input."""
        return [InputForm(self.reads_tokens)] * len(self.inputs)

    @abstractmethod
    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        """The network's output for a batch of inputs."""

    @abstractmethod
    def on(self, network: nn.Module) -> Self:
        """The same input on another network of the same shape."""

    def trace(self) -> Trace[Self]:
        """Run the real input. The graph is kept only where there are maps, whose gradients no later pass could give."""
        leaves = tuple(x.detach().requires_grad_() for x in self.inputs)
        probe = None if self.attention is None else Probe()
        known = None if probe else self.known_outputs().get(1.0)
        with torch.set_grad_enabled(probe is not None):
            output = self.run(leaves, probe) if known is None else known
        return Trace(self, leaves, output, probe.values if probe else {})

    def path(self, maps: Maps) -> PathPlan:
        """Where integrated gradients should start, given the attention at the real input."""
        return PathPlan()

    def inputs_keeping(self, keep: Tensor) -> tuple[Tensor, ...]:
        """The inputs without the units for which `keep` [batch, unit] is False."""
        kept = self.positions_kept(keep).split([x.shape[1] for x in self.inputs], dim=1)
        return tuple(
            torch.where(stays.reshape(*stays.shape, *[1] * (x.dim() - 2)), x, baseline)
            for stays, x, baseline in zip(kept, self.inputs, self.baselines, strict=True)
        )

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        return self.run(self.inputs_keeping(keep), probe)

    def positions_kept(self, keep: Tensor) -> Tensor:
        """[batch, unit] -> [batch, position]. Positions of no unit, such as special tokens, always stay."""
        return self.layout.positions_kept(keep)

    def known_outputs(self) -> dict[float, Tensor]:
        """Outputs that are known with no pass, by their share of the way from the baseline to the real input."""
        return {}

    def estimate(self, readout: "Readout") -> Estimate | None:
        """A cheap stand-in for removal, if there is one."""
        return None

    def gradients(self, first: Trace[Any], readout: Any) -> Gradients | None:
        """A faster way than one backward pass for each target, if there is one."""
        return None


class Readout(ABC):
    """What is explained in an output: a class, a value, a span or tokens."""

    targets: Sequence[Target]
    two_sided = False  # a fall in the score is explained as a rise is
    protected: Sequence[int] = ()  # units that deletion tests leave in place, such as an answer's own words
    anchors: Sequence[int] = ()  # those of them at which the score is read, where removal deletes
    # output -> [batch, target]: how far each target leads its runner-up. It is 0 or less once the model prefers that.
    margins: Callable[[Tensor], Tensor] | None = None
    # encoded, keep, target -> outcomes, where each of several targets is judged by itself
    outcomes_of: Callable[[Any, Tensor, int], list[Outcome]] | None = None

    @abstractmethod
    def score(self, output: Tensor) -> Tensor:
        """[batch, target]"""

    @abstractmethod
    def outcomes(self, encoded: Any, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        """What the whole model predicts on the whole input, for each row of `keep` and of the probe's edits."""

    def after_removal(self, encoded: Any, keep: Tensor) -> Sequence[tuple["Readout", Tensor]]:
        """The output without those units, in batches, each with its readout: deletion moves the places to read."""
        return [(self, encoded.run_keeping(keep))]

    def choices(self, encoded: Any, target: int, probe: Probe) -> Choices | None:
        """For the lens: what the output chooses among, in a pass with this probe. None where it is no choice."""
        return None

    def places(self, target: int) -> Sequence[int]:
        """Where in the output a target is read. With none, its `Attention` knows."""
        return ()


def build_problem(first: Trace[Any], readout: Readout, case: Case) -> Problem:
    """`first` is `encoded.trace()`, from which the task has read its prediction. The problem reuses that pass."""
    encoded: Encoded = first.encoded
    layout, at_baseline = encoded.layout, encoded.known_outputs().get(0.0)
    with torch.enable_grad():
        scored = replace(first, output=readout.score(first.output))
    every_unit = torch.ones(1, len(layout), dtype=torch.bool, device=encoded.inputs[0].device)
    internals = Internals(
        first,
        score=readout.score,
        predict=lambda probe: readout.outcomes(encoded, every_unit, probe)[0],
        choices=partial(readout.choices, encoded),
    )
    return Problem(
        inputs=encoded.inputs,
        baselines=encoded.baselines,
        score=lambda *inputs: readout.score(encoded.run(inputs)),
        units=replace(layout, protected=[*layout.protected, *readout.protected], anchors=readout.anchors),
        targets=[
            replace(target, two_sided=readout.two_sided, places=readout.places(at))
            for at, target in enumerate(readout.targets)
        ],
        case=replace(case, baseline_name=encoded.baseline_name),
        chunk=encoded.chunk,
        removal=_removal(encoded, readout, case),
        attention=encoded.attention,
        internals=None if encoded.attention is None else internals,
        shortcuts=Shortcuts(
            first_pass=scored,
            baseline_scores=None if at_baseline is None else readout.score(at_baseline)[0],
            gradients=encoded.gradients(first, readout),
            key_units=encoded.attention.key_units if isinstance(encoded.attention, TransformerAttention) else {},
            path=encoded.path(first.maps),
        ),
        scrambled=lambda seed: build_problem(encoded.on(scrambled_copy(encoded.network, seed)).trace(), readout, case),
        network=encoded.running_network,
        forms=encoded.forms,
        refusals=encoded.refusals,
    )


def _removal(encoded: Encoded, readout: Readout, case: Case) -> Removal:
    """How the problem scores and predicts with units gone."""

    def scores_and_margins(keep: Tensor) -> tuple[Tensor, Tensor]:
        read = [
            (one.score(rows), one.margins(rows)) for one, rows in readout.after_removal(encoded, keep) if one.margins
        ]
        return torch.cat([scores for scores, _ in read]), torch.cat([margins for _, margins in read])

    def with_baselines(baselines: tuple[Tensor, ...]) -> Removal:
        twin = copy.copy(encoded)
        twin.baselines = baselines
        return _removal(twin, readout, case)

    stand_in = " ".join(filter(None, ("the", case.settings.get("baseline"), "baseline")))
    return Removal(
        score=lambda keep: torch.cat([one.score(rows) for one, rows in readout.after_removal(encoded, keep)]),
        predict=lambda keep: readout.outcomes(encoded, keep, None),
        predict_target=readout.outcomes_of and partial(readout.outcomes_of, encoded),
        scores_and_margins=readout.margins and scores_and_margins,
        inputs=encoded.inputs_keeping,
        running=encoded.running_prediction,
        with_baselines=with_baselines if encoded.resets else None,
        estimate=encoded.estimate(readout),
        deletes=encoded.deletes,
        phrase=encoded.removal or ("Without {}" if encoded.deletes else f"With {{}} replaced by {stand_in}"),
    )


def scrambled_copy(network: Network, seed: int) -> Network:
    """A twin in which each parameter keeps its mean and spread, and loses what it had learned.

    The smallest parameters become noise. The large matrices are read in another order from the network's own memory,
    so the twin of any network costs a few megabytes, and must not be written to.
    """
    if (offloaded := is_offloaded(network)) or quantised_layers(network):
        kind = "offloaded" if offloaded else "quantised"
        raise LeftOutError(f"The randomisation check is left out, since {kind} weights cannot be scrambled.")
    generator = torch.Generator().manual_seed(seed)
    replacements: dict[int, Any] = {id(buffer): buffer for buffer in network.buffers()}
    drawn = 0
    for parameter in sorted(network.parameters(), key=Tensor.numel):
        weights = parameter.detach()
        drawn += weights.numel()
        if drawn > MOST_NOISE and weights.squeeze().dim() > 1:
            weights = _reordered(weights)
        elif weights.numel() > 1:
            weights = torch.randn(weights.shape, generator=generator).to(weights) * weights.std() + weights.mean()
        replacements[id(parameter)] = nn.Parameter(weights, parameter.requires_grad)
    return copy.deepcopy(network, replacements)


def _reordered(weights: Tensor) -> Tensor:
    """A view of the same shape, filled column by column with the numbers that were stored row by row."""
    return weights.reshape(weights.shape[::-1]).permute(*reversed(range(weights.dim())))
