"""What the model writes with tokens removed, or with attention heads switched off."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution.problem import Heads, Outcome
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.tasks.generate.attention import RepeatingTap, StepAttention
from heedmap.models.tasks.generate.passes import Passes
from heedmap.models.tasks.generate.request import Written


@dataclass(frozen=True, eq=False)
class Interventions:
    """A removed token keeps its place, and takes the baseline's vector."""

    passes: Passes
    inputs: tuple[Tensor, ...]
    baselines: tuple[Tensor, ...]
    owners: Tensor  # [position]
    written: Written
    logits: Tensor  # [target, token], with nothing changed
    one_token: bool  # a single step is explained, and not the whole output

    def predict_without(self, keep: Tensor) -> list[Outcome]:
        kept = functional.pad(keep, (0, 1), value=True)[:, self.owners]
        masks = kept[..., None].split([x.shape[1] for x in self.inputs], dim=1)
        inputs = [torch.where(*parts) for parts in zip(masks, self.inputs, self.baselines, strict=True)]
        # Earlier output can be removed only while the rest of it is held, so then each step is judged by itself.
        held = (~kept[:, inputs[0].shape[1] :]).any(dim=1) | self.one_token
        found: dict[int, Outcome] = {}
        if rows := held.nonzero().flatten().tolist():
            logits = self.passes.logits([x[rows] for x in inputs])
            found |= zip(rows, self._step_by_step(logits), strict=True)
        if rows := (~held).nonzero().flatten().tolist():
            found |= zip(rows, self._rewritten(inputs[0][rows]), strict=True)
        return [found[row] for row in range(len(keep))]

    def heads(self, attention: StepAttention) -> Heads:
        def repeated(keep: Tensor) -> list[Tensor]:
            return [x.expand(len(keep), -1, -1) for x in self.inputs]

        def logits(keep: Tensor) -> Tensor:
            return self.passes.logits(repeated(keep), tap=Tap(keep))

        def predict(keep: Tensor) -> Sequence[Outcome]:
            if self.one_token:
                return self._step_by_step(logits(keep))
            return self._rewritten(repeated(keep)[0], RepeatingTap(keep, attention.encoder_heads))

        return Heads(attention.head_names(), lambda keep: self.passes.scores_of(logits(keep)), predict)

    def _rewritten(self, source: Tensor, tap: Tap | None = None) -> list[Outcome]:
        writer, own = self.passes.writer, self.written.own
        outputs = writer.generate(source, self.written.limit, tap)
        return [Outcome(_shown(writer.spelled(ids).text), ids == list(own.ids)) for ids in outputs]

    def _step_by_step(self, logits: Tensor) -> list[Outcome]:
        writer = self.passes.writer
        before = self._choices(self.logits[None])[0]
        outcomes = []
        for row, choices in zip(logits, self._choices(logits), strict=True):
            if self.one_token:
                text = f"“{writer.label(choices[0])}” ({row[0].softmax(dim=-1)[choices[0]]:.0%})"
            else:
                text = f"{_shown(writer.spelled(choices).text)}, each token chosen after the original ones"
            outcomes.append(Outcome(text, choices == before))
        return outcomes

    def _choices(self, logits: Tensor) -> list[list[int]]:
        """Each step's likeliest token; in a contrast, the likelier of the two."""
        if self.passes.rival is None:
            return logits.argmax(dim=-1).tolist()
        return torch.where(self.passes.scores_of(logits) >= 0, self.passes.tokens, self.passes.rival).tolist()


def _shown(text: str) -> str:
    return f"“{text}”" if text.strip() else "an empty output"
