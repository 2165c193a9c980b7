"""Zero-shot classification: an entailment model reads the text with a hypothesis for each label."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.models.text.encoded import EncodedText, Encoder
from heedmap.models.text.tokens import Tokenised
from heedmap.models.text.units import require_text

MOST_CANDIDATES = 50  # each one is a further pass at every step
LONGEST_CANDIDATE = 200


class EncodedCandidates(EncodedText):
    """The text with one label's hypothesis. Its output is every label's entailment logit, [batch, label].

    A change to the text reaches every label's pass. The maps and heads are those of this label's pass alone.
    """

    can_be_patched = False

    def __init__(
        self, backbone: Encoder, pairs: Sequence[Tokenised], chosen: int, entailment: int, level: str, baseline: str
    ) -> None:
        super().__init__(backbone, pairs[chosen], level, baseline)
        self.pairs, self.chosen, self.entailment = pairs, chosen, entailment
        # Without the label's own name nothing is entailed, which tells nobody anything.
        hypothesis = [index for index, unit in enumerate(self.layout.units) if unit.kind != "text"]
        self.layout = replace(self.layout, protected=hypothesis)
        self.chunk = max(self.chunk // len(pairs), 1)
        self._shared = 1 + max(place for place, token in enumerate(self.text.tokens) if token and token.kind == "text")

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        def logits(index: int, pair: Tokenised) -> Tensor:
            if index == self.chosen:
                return self.backbone.run([pair], inputs[0], probe)
            rest = self.backbone.embed(pair)[:, self._shared :].expand(len(inputs[0]), -1, -1)
            return self.backbone.run([pair], torch.cat([inputs[0][:, : self._shared], rest], dim=1))

        return torch.stack([logits(*numbered)[:, self.entailment] for numbered in enumerate(self.pairs)], dim=1)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        if probe or not self.deletes:
            return super().run_keeping(keep, probe)
        shared = len(self.layout.units) - len(self.layout.protected)  # the text's units come first
        columns = []
        for index, pair in enumerate(self._each):
            with_whole_hypothesis = functional.pad(keep[:, :shared], (0, len(pair.layout.units) - shared), value=True)
            columns.append(pair.run_keeping(keep if index == self.chosen else with_whole_hypothesis))
        return torch.stack(columns, dim=1)[..., self.entailment]

    def on(self, network: nn.Module) -> Self:
        backbone = self.backbone.on(network)
        return type(self)(backbone, self.pairs, self.chosen, self.entailment, self.level, self.baseline)

    @cached_property
    def _each(self) -> list[EncodedText]:
        return [EncodedText(self.backbone, pair, self.level, self.baseline) for pair in self.pairs]


def entailment_among(labels: Sequence[str], model: str) -> int:
    for index, label in enumerate(labels):
        if label.casefold().startswith("entail"):
            return index
    raise InputError(f"candidate_labels needs a model with an entailment label, and {model} has none. Leave it out.")


def hypotheses(candidates: object, template: object) -> dict[str, str]:
    """Each label and its hypothesis. `candidates` is a list, or one text with commas between the labels."""
    names = [name for name in candidates.split(",") if name.strip()] if isinstance(candidates, str) else candidates
    if not isinstance(names, list | tuple) or not 2 <= len(names) <= MOST_CANDIDATES:
        raise InputError(
            f"candidate_labels takes from 2 to {MOST_CANDIDATES} labels. For one, give its hypothesis as text_pair."
        )
    names = [require_text("candidate label", name, LONGEST_CANDIDATE).strip() for name in names]
    if len(set(names)) < len(names):
        raise InputError("candidate_labels names a label twice. Give each one once.")
    if not isinstance(template, str) or "{}" not in template:
        raise InputError("hypothesis_template must have {} where the label goes, as in “This example is {}.”")
    return {name: template.replace("{}", name) for name in names}
