"""The scores of an output's tokens, and what the model writes when its input or its heads are changed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from heedmap.attribution.inside.network import Choices
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Outcome
from heedmap.attribution.units import Target
from heedmap.attribution.wording import percent
from heedmap.models.encoded import Readout
from heedmap.models.tasks.generate.encoded import EncodedGeneration
from heedmap.models.tasks.generate.request import Request
from heedmap.models.text.generator import Generator
from heedmap.models.text.tokens import Tokenised


class TokenReadout(Readout):
    """A target for each explained step. With a `contrast`, the score is the log-odds against that token."""

    def __init__(
        self,
        generator: Generator,
        request: Request,
        logits: Tensor,
        own: Tokenised | None,
        kind: str,
        contrast: int | None,
    ) -> None:
        """`logits` [1, step, token] are those at the real input. `own` is the model's own output, if it is known."""
        self._generator, self._request, self._logits, self._own = generator, request, logits, own
        self._kind, self._contrast = kind if contrast is None else "log_odds", contrast
        self._tokens = request.output.codes[list(request.steps), 0].to(logits.device)
        against = "" if contrast is None else f" against {generator.label(contrast)}"
        if generator.searches and own is not None:
            are_own = [own.ids[: step + 1] == request.output.ids[: step + 1] for step in request.steps]
        else:
            is_own = own is not None and own.ids == request.output.ids
            are_own = ((logits[0].argmax(dim=-1) == self._tokens) | is_own).tolist()
        self.targets = [
            Target(generator.label(token) + against, self._kind, is_predicted=is_predicted)
            for token, is_predicted in zip(self._tokens.tolist(), are_own, strict=True)
        ]

    def score(self, output: Tensor, targets: Sequence[int] | None = None) -> Tensor:
        """`targets` are those that the output has steps for, if not all."""
        tokens = self._tokens if targets is None else self._tokens[list(targets)]
        chosen = tokens[None, :, None].expand(len(output), -1, 1)
        if self._contrast is not None:
            return output.gather(2, chosen)[..., 0] - output[..., self._contrast]
        log_probability = output.log_softmax(dim=-1).gather(2, chosen)[..., 0]
        return log_probability.exp() if self._kind == "probability" else log_probability

    def choices(self, encoded: EncodedGeneration, target: int, probe: Probe) -> Choices:
        """The next token at every position up to the target's own, a language model's prompt among them."""
        (place,) = self.places(target)
        probabilities = encoded.run_everywhere(probe)[0, : place + 1].softmax(dim=-1)
        return Choices(probabilities, self._generator.label, [int(self._tokens[target])] * (place + 1), place)

    def places(self, target: int) -> Sequence[int]:
        lead = 0 if self._generator.has_encoder else len(self._request.source) - 1
        return [lead + self._request.steps[target]]

    def outcomes(self, encoded: EncodedGeneration, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        # Earlier output can be removed only while the rest of it is held, so then each step is judged by itself.
        is_held = ~encoded.positions_kept(keep)[:, len(self._request.source) :].all(dim=1)
        # So is a single step, unless it was chosen by a search, which has to be run again.
        if self._request.step is not None and (self._contrast is not None or not self._generator.searches):
            is_held[:] = True
        outcomes: dict[int, Outcome] = {}
        if rows := is_held.nonzero().flatten().tolist():
            outcomes |= zip(rows, self._step_by_step(encoded.run_keeping(keep[rows], probe)), strict=True)
        if rows := (~is_held).nonzero().flatten().tolist():
            outcomes |= zip(rows, self._rewritten(encoded, keep[rows], probe), strict=True)
        return [outcomes[row] for row in range(len(keep))]

    def _rewritten(self, encoded: EncodedGeneration, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        generator, request = self._generator, self._request
        if self._own is None:
            self._own = generator.write(request.source, request.limit)
        ids = request.source.codes[:, 0].to(keep.device).expand(len(keep), -1)
        if (stand_in := generator.baseline_token(request.baseline)) is not None:
            ids = ids.where(encoded.positions_kept(keep)[:, : ids.shape[1]], stand_in)  # a penalty on repeats reads ids
        outputs = generator.generate(ids, encoded.inputs_keeping(keep)[0], request.limit, probe)
        end = None if request.step is None else request.step + 1
        return [Outcome(_shown(generator.spelled(new).text), new[:end] == self._own.ids[:end]) for new in outputs]

    def _step_by_step(self, logits: Tensor) -> list[Outcome]:
        before, *rows = self._choices(torch.cat([self._logits, logits])).tolist()
        outcomes = []
        for row, choices in zip(logits, rows, strict=True):
            if self._request.step is None:
                text = f"{_shown(self._generator.spelled(choices).text)}, each token chosen after the original ones"
            else:
                probability = row[0].softmax(dim=-1)[choices[0]].item()
                text = f"“{self._generator.label(choices[0])}” ({percent(probability, rough=True)})"
            outcomes.append(Outcome(text, choices == before))
        return outcomes

    def _choices(self, logits: Tensor) -> Tensor:
        """Each step's token; in a contrast, the likelier of the two."""
        if self._contrast is not None:
            return torch.where(self.score(logits) >= 0, self._tokens, self._contrast)
        request = self._request
        return self._generator.choices(request.source, request.output, logits, request.steps, request.longest)


def _shown(text: str) -> str:
    return f"“{text}”" if text.strip() else "an empty output"
