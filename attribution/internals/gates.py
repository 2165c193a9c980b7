"""Gates on a network's activations: `activation = lerp(reference, activation, gate)`, with one for each part.

`Activations` records the clean pass. `Gates` then measures what closing a gate does, or estimates that from gradients.
Measuring runs many patches in one batch, and saves work twice: the layers below the first closed gate are not run
again, and linear layers do not repeat what no patch has reached.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.internals.network import OVER, Internals
from heedmap.attribution.kernels import SharedRows
from heedmap.attribution.probe import Probe, Site
from heedmap.attribution.problem import Problem, in_chunks

_LACKING = {"heads": "heads whose outputs", "mlps": "MLPs whose outputs", "residual": "layers whose states"}


@dataclass(frozen=True, eq=False)
class Activations:
    """The activations of one kind at the real input. Axis 1 of each is its parts: heads, or positions."""

    problem: Problem
    internals: Internals
    probe: Probe  # which has recorded them

    @classmethod
    def of(cls, problem: Problem, over: str) -> Self:
        """Record those that `over` names, or refuse a model that has none."""
        require_choice("over", over, OVER)
        internals = problem.with_maps().internals
        if internals is None or not (probe := internals.activations(OVER[over])).values:
            raise InputError(f"This model has no {_LACKING[over]} could be found and confirmed.")
        return cls(problem, internals, probe)

    @property
    def values(self) -> Mapping[Site, Tensor]:
        return self.probe.values

    @property
    def over(self) -> str:
        return next(over for over, kind in OVER.items() if kind == self.probe.kind)

    @cached_property
    def parts(self) -> list[tuple[Site, int]]:
        return [(site, index) for site, value in self.values.items() for index in range(value.shape[1])]

    def layers_below(self, site: Site) -> dict[Site, object]:
        """What the layers gave that an edit at this site cannot reach."""
        return dict(islice(self.probe.layers.items(), self.probe.below.get(site, 0)))

    def on(self, other: Internals) -> tuple[Mapping[Site, Tensor], Tensor]:
        """The same activations on an input that lines up with this one, and its scores [target]."""
        probe, output = other.recorded(self.probe.kind)
        own, theirs = ([tuple(value.shape) for value in values.values()] for values in (self.values, probe.values))
        if own != theirs:
            shapes = next((pair for pair in zip(own, theirs, strict=False) if pair[0] != pair[1]), (own, theirs))
            raise InputError(f"The inputs do not line up: their activations are shaped {shapes[0]} and {shapes[1]}.")
        return probe.values, self.internals.score(output)[0]


class Gates:
    """A gate for each of `clean.parts`. `references` broadcast against the activations that they replace."""

    def __init__(self, clean: Activations, references: Mapping[Site, Tensor]) -> None:
        self.clean, self._references, self._problem = clean, references, clean.problem
        self._gaps = {site: value - references[site] for site, value in clean.values.items()}
        self.differs = torch.cat([(gap[0] != 0).flatten(1).any(dim=1) for gap in self._gaps.values()])  # [part]

    def probe(self, is_open: Tensor, *, reusing: bool = False) -> Probe:
        """A probe that sets the gates to `is_open` [row, part].

        `reusing` skips the layers below the first closed gate, which is right only on this very input.
        """
        edits = {
            site: partial(_gated, self._references[site], gates)
            for site, gates in self._by_site(is_open).items()
            if not gates.all()
        }
        skipped = self.clean.layers_below(next(iter(edits))) if edits and reusing else {}
        return Probe(edits, self.clean.probe.kind, skipped)

    @torch.no_grad()
    def effects(self, is_open: Tensor) -> Tensor:
        """[row, target]: how far each score falls with each row's gates closed.

        A last row is left unpatched. The others share its work, and their differences from it lose its rounding.
        """
        internals, rows = self.clean.internals, len(is_open) + 1
        with SharedRows(rows):
            probe = self.probe(functional.pad(is_open, (0, 0, 0, 1), value=True), reusing=True)
            scores = internals.score(internals.run(rows, probe))
        if not scores.isfinite().all():
            raise InputError("The model's score is not finite once it is patched. Try another corrupted input.")
        is_coarse = any(torch.finfo(gap.dtype).bits < 32 for gap in self._gaps.values())
        slack = 0.2 if is_coarse else 2e-3  # by which a score may differ from itself in a batch of another size
        if not torch.allclose(scores[-1], self._problem.scores, rtol=slack, atol=slack):
            raise InputError(
                "This model gives another output when its lower layers are reused, so it cannot be patched."
            )
        return scores[-1] - scores[:-1]

    def measured(self, parts: Tensor | None = None, stage: str = "Patching") -> Tensor:
        """[part, target]: the effect of each of these alone, or of all. In the layers' order, most are skipped."""
        every = torch.arange(len(self.differs), device=self.differs.device)
        parts = every if parts is None else parts
        found = self._problem.scores.new_zeros(len(parts), len(self._problem.targets))
        if (differs := self.differs[parts]).any():
            found[differs] = in_chunks(
                lambda some: self.effects(some[:, None] != every), parts[differs], self._problem.chunk, stage
            )
        return found

    def estimated(self, shares: Sequence[float] = (1.0,)) -> Tensor:
        """[part, target]: each gate's gradient, averaged over points that lie `shares` of the way from the reference.

        At each point every site is held at that share, and gradients pass through it. Otherwise each gate would be
        hidden behind the closed gates of later layers.
        """
        internals, targets = self.clean.internals, range(len(self._problem.targets))

        def gradients(some: Tensor) -> Tensor:
            nudges = some.new_zeros(len(some), len(self.differs), requires_grad=True)
            edits = {site: partial(self._held, site, some, nudge) for site, nudge in self._by_site(nudges).items()}
            scores = internals.score(internals.run(len(some), Probe(edits, self.clean.probe.kind))).sum(dim=0)
            columns: list[Tensor] = []
            for target in targets:
                progress.report("Estimating from gradients", target, len(targets))
                columns += torch.autograd.grad(scores[target], nudges, retain_graph=True, materialize_grads=True)
            return torch.stack(columns, dim=-1)

        with torch.inference_mode(False), torch.enable_grad():
            return in_chunks(gradients, self._problem.scores.new_tensor(shares), self._problem.chunk).mean(dim=0)

    def _held(self, site: Site, shares: Tensor, nudge: Tensor, value: Tensor) -> Tensor:
        """An activation held at `shares` of the way from its reference, with gradients for `value` and for `nudge`."""
        gap = self._gaps[site]
        point = self._references[site] + _spread(shares[:, None], value) * gap
        return value - value.detach() + point + _spread(nudge, value) * gap

    def _by_site(self, gates: Tensor) -> dict[Site, Tensor]:
        """[row, part], split into each site's own columns."""
        return dict(zip(self._gaps, gates.split([gap.shape[1] for gap in self._gaps.values()], dim=1), strict=True))


def _gated(reference: Tensor, gates: Tensor, value: Tensor) -> Tensor:
    return torch.lerp(reference, value, _spread(gates, value))


def _spread(gates: Tensor, value: Tensor) -> Tensor:
    """[row, part], to multiply `value` with."""
    return gates.to(value.dtype).reshape(*gates.shape, *[1] * (value.dim() - 2))
