"""The one way from an encoded input and a readout to a problem: removal, attention, heads and the random twin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.maps import AttentionRecord
from heedmap.attribution.probe import Probe, Site
from heedmap.attribution.problem import Case, Decision, Head, Heads, HeadStart, Problem, Trace
from heedmap.models.encoded import Encoded, FirstPass, Maps, Readout, Wiring
from heedmap.models.inside.network import EncodedInside
from heedmap.models.scrambling import scrambled_copy


def build_problem(first: FirstPass[Any], readout: Readout, case: Case) -> Problem:
    encoded, layout = first.encoded, first.encoded.layout
    with torch.enable_grad():
        trace = Trace(first.leaves, readout.score(first.output)[0], list(first.maps.values()))
    known = {share: readout.score(output)[0] for share, output in encoded.known_outputs().items()}

    def scrambled(seed: int) -> Problem:
        return build_problem(FirstPass(encoded.on(scrambled_copy(encoded.network, seed))), readout, case)

    stand_in = " ".join(filter(None, ("the", case.settings.get("baseline"), "baseline")))
    replaced = f"With {{}} replaced by {stand_in}"
    problem = Problem(
        inputs=encoded.inputs,
        baselines=encoded.baselines,
        baseline_name=encoded.baseline_name,
        score=lambda *inputs: readout.score(encoded.run(inputs)),
        score_without=lambda keep: torch.cat([one.score(rows) for one, rows in readout.after_removal(encoded, keep)]),
        predict_without=lambda keep: readout.outcomes(encoded, keep, None),
        inputs_without=encoded.inputs_keeping,
        units=layout.units,
        owners=layout.owners,
        parts=layout.parts,
        groups=layout.groups,
        reaches=layout.reaches,
        protected=[*layout.protected, *readout.protected],
        anchors=readout.anchors,
        deletes=encoded.deletes,
        removal=encoded.removal or ("Without {}" if encoded.deletes else replaced),
        nouns=layout.nouns,
        names=layout.names,
        decision=_decision(encoded, readout),
        targets=readout.targets,
        two_sided=readout.two_sided,
        chunk=encoded.chunk,
        path=encoded.path(first.maps),
        refusals=encoded.refusals,
        gradients=encoded.gradients(first, readout),
        estimate=encoded.estimate(readout),
        running_prediction=encoded.running_prediction,
        head_start=HeadStart({**known, 1.0: trace.scores.detach()}),
        scrambled=scrambled,
        case=case,
    )
    if encoded.wiring is None:
        return problem
    attention = _Attention(trace, list(first.maps), encoded.wiring, readout.places)
    return replace(
        problem,
        attention=attention,
        heads=_heads(encoded, readout, first.maps),
        inside=EncodedInside(first, readout) if encoded.can_be_patched else None,
    )


def _decision(encoded: Encoded, readout: Readout) -> Decision:
    margins, outcomes = readout.margins, readout.outcomes_of

    def scores_and_margins(keep: Tensor) -> tuple[Tensor, Tensor]:
        read = [
            (one.score(rows), one.margins(rows)) for one, rows in readout.after_removal(encoded, keep) if one.margins
        ]
        return torch.cat([scores for scores, _ in read]), torch.cat([margins for _, margins in read])

    return Decision(outcomes and partial(outcomes, encoded), margins and scores_and_margins)


@dataclass(frozen=True, eq=False)
class _Attention:
    traced: Trace
    sites: Sequence[Site]
    wiring: Wiring
    places: Callable[[int], Sequence[int]]
    head_axis = 1

    def trace(self) -> Trace:
        return self.traced

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return self.wiring.direct(self._by_site(mixed), self.places(target))

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return self.wiring.rollout(self._by_site(mixed), self.places(target))

    def records(self) -> Sequence[AttentionRecord]:
        return self.wiring.records(self._by_site([weights.detach().cpu() for weights in self.traced.maps]))

    def _by_site(self, maps: Sequence[Tensor]) -> Maps:
        return {site: weights[0] for site, weights in zip(self.sites, maps, strict=True)}


def _heads(encoded: Encoded, readout: Readout, maps: Maps) -> Heads:
    sites, counts = list(maps), [weights.shape[1] for weights in maps.values()]
    names = [
        Head(site.stack, sum(earlier.stack == site.stack for earlier in sites[:index]), head)
        for index, site in enumerate(sites)
        for head in range(counts[index])
    ]

    def switched(keep: Tensor) -> tuple[Tensor, Probe]:
        """From `keep` [batch, head]: every unit kept, and a probe that switches the other heads off."""
        gates = zip(sites, keep.split(counts, dim=1), strict=True)
        every_unit = torch.ones(len(keep), len(encoded.layout.units), dtype=torch.bool, device=keep.device)
        return every_unit, Probe({site: partial(_gated, gate) for site, gate in gates})

    return Heads(
        names,
        score=lambda keep: readout.score(encoded.run_keeping(*switched(keep))),
        predict=lambda keep: readout.outcomes(encoded, *switched(keep)),
    )


def _gated(gate: Tensor, weights: Tensor) -> Tensor:
    return weights * gate.reshape(*gate.shape, *[1] * (weights.dim() - 2))
