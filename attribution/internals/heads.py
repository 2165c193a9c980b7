"""Head ablation: how far the score falls when one head gives zero, its mean output, or another input's output.

The gate is on the head's output, as in patching. Where that cannot be reached it is on the head's weights, which is
the same thing unless a network uses one map twice, as QANet does.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.internals.gates import Activations, Gates
from heedmap.attribution.internals.network import Internals
from heedmap.attribution.maps import AttentionMaps, AttentionRecord
from heedmap.attribution.probe import HEAD_OUTPUT, Probe, Site
from heedmap.attribution.problem import Problem
from heedmap.attribution.units import Head, Outcome

ABLATIONS = ("zero", "mean", "resample")
_STAGE = "Ablating heads"


def head_importance(problem: Problem, ablation: str = "mean", *, exact: bool = True) -> Tensor:
    """[head, target]: each head's effect when it alone gives zero, or its mean output over the input's positions.

    The mean keeps later layers near the states that they know, which zero does not. A head with one position is
    zeroed all the same, since its mean is its own output. With `exact=False` the effects are first-order estimates.
    """
    effects: dict[Head, Tensor] = {}
    for clean in _by_head(problem):
        references = _zeros(clean)
        if ablation == "mean" and clean.probe.kind == HEAD_OUTPUT:
            references |= {site: one.mean(2, keepdim=True) for site, one in clean.values.items() if one.shape[2] > 1}
        gates = Gates(clean, references)
        effects.update(zip(_heads(clean), gates.measured(stage=_STAGE) if exact else gates.estimated(), strict=True))
    return torch.stack([effects[head] for head in require_heads(problem).heads])


def reference_ablation(clean: Activations, ablation: str, references: Sequence[Internals]) -> dict[Head, list[float]]:
    """Each head's effect with its output replaced: by its mean over the references, or by each one's in turn."""
    misfits = [at for at, reference in enumerate(references) if not clean.internals.lines_up(reference)]
    if misfits and ablation == "resample":
        raise InputError(
            f"Reference {misfits[0]}, counted from 0, is not as long as the input. Resample ablation swaps outputs "
            'position by position; ablation="mean" takes references of any length.'
        )
    outputs = [other.recorded(HEAD_OUTPUT)[0].values if misfits else clean.on(other)[0] for other in references]
    if ablation == "mean":
        # At each position where the references all line up with the input, and otherwise over all their positions.
        axis = 2 if misfits else 0
        outputs = [
            {site: torch.cat([one[site] for one in outputs], axis).mean(axis, keepdim=True) for site in clean.values}
        ]
    effects = torch.stack([Gates(clean, one).measured(stage=_STAGE) for one in outputs]).mean(dim=0)
    return dict(zip(_heads(clean), effects.tolist(), strict=True))


@torch.no_grad()
def without_heads(problem: Problem, off: Collection[Head]) -> tuple[Outcome, list[float]]:
    """The prediction, and each target's score, with these heads switched off together."""
    internals = require_heads(problem)
    heads = internals.heads
    if unknown := [head for head in off if head not in heads]:
        raise InputError(f"This model has no {unknown[0]}. Its heads run from {heads[0]} to {heads[-1]}.")
    clean, *others = _by_head(problem)
    if others:  # a pass has one kind of probe
        clean = _weights(problem, internals.first.maps)
    is_open = torch.tensor([[head not in off for head in _heads(clean)]], device=problem.device)
    probe = Gates(clean, _zeros(clean)).probe(is_open)
    return internals.predict(probe), internals.score(internals.run(1, probe))[0].tolist()


def with_importance(result: Explanation, effects: Mapping[Head, Sequence[float]]) -> Explanation:
    """The result, with each group of its dense maps carrying its heads' `effects`, which come layer by layer."""

    def ranked(record: AttentionRecord) -> AttentionRecord:
        own = [effect for head, effect in effects.items() if head.maps == record.name]
        if not isinstance(record, AttentionMaps) or len(own) != math.prod(record.shape):
            return record
        return replace(record, importance=np.reshape(own, (*record.shape, -1)))

    return replace(result, attention=[ranked(record) for record in result.attention])


def require_heads(problem: Problem) -> Internals:
    """The problem's internals, or a refusal."""
    if (internals := problem.with_maps().internals) is None:
        raise InputError("This model has no attention heads that can be switched off.")
    return internals


def _by_head(problem: Problem) -> list[Activations]:
    """The heads' outputs, and then the weights of any heads that have none."""
    internals = require_heads(problem)
    outputs = Activations(problem, internals, internals.activations(HEAD_OUTPUT))
    others = [site for site in internals.first.maps if site._replace(kind=HEAD_OUTPUT) not in outputs.values]
    return [clean for clean in (outputs, _weights(problem, others)) if clean.values]


def _weights(problem: Problem, sites: Collection[Site]) -> Activations:
    """The attention weights at these sites, to be gated in place of the heads' outputs."""
    internals, probe = require_heads(problem), Probe()
    probe.values = {site: weights.detach() for site, weights in internals.first.maps.items() if site in sites}
    return Activations(problem, internals, probe)


def _zeros(clean: Activations) -> dict[Site, Tensor]:
    """References with no shape, so that they also fit another window of the input, or a further step of writing."""
    return {site: value.new_zeros(()) for site, value in clean.values.items()}


def _heads(clean: Activations) -> list[Head]:
    return [clean.internals.head(*part) for part in clean.parts]
