"""The score of each output token, and what the model writes there once units are removed."""

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor

from heedmap.attribution.internals.network import Choices
from heedmap.attribution.kernels import is_rough
from heedmap.attribution.probe import Probe
from heedmap.attribution.units import Outcome, Target
from heedmap.attribution.wording import ordinal, percent
from heedmap.models.core.encoded import Readout
from heedmap.models.tasks.generate.encoded import EncodedGeneration
from heedmap.models.text.tokens import Tokenised

_CERTAIN = 1e4  # in place of the infinite margin of a token that the settings force or forbid

_Choice = tuple[int, float]  # a token, and its probability


class TokenReadout(Readout):
    """A target for each explained step. With a `contrast`, the score is the log-odds against that token."""

    _removed: tuple[EncodedGeneration, Tensor] | None = None  # and the `keep` of the rows that this copy reads

    def __init__(self, real: EncodedGeneration, logits: Tensor, own: Tokenised | None, contrast: int | None) -> None:
        """`logits` [1, step, token] are those at the real input. `own` is the model's own output, if it is known."""
        self._real, self._generator, self._logits = real, real.generator, logits
        self._own, self._contrast = own, contrast
        self._chosen: dict[tuple[bool, ...], list[_Choice]] = {}  # at every step, for each `keep` that has been scored
        self._tokens = real.output.codes[list(real.steps), 0].to(logits.device)
        self._kind = real.asked.score if contrast is None else "log_odds"
        against = "" if contrast is None else f" against {real.generator.label(contrast)}"
        self.targets = [
            Target(real.labels[step] + against, self._kind, self._about(step, is_own), is_own)
            for step, is_own in zip(real.steps, self._are_own(), strict=True)
        ]

    def score(self, output: Tensor, targets: Sequence[int] | None = None) -> Tensor:
        """`targets` are those that the output has steps for, if not all."""
        tokens = self._tokens if targets is None else self._tokens[list(targets)]
        if self._contrast is not None:
            return _at_tokens(output, tokens) - output[..., self._contrast]
        log_probability = _at_tokens(output.log_softmax(dim=-1), tokens)
        return log_probability.exp() if self._kind == "probability" else log_probability

    def after_removal(self, encoded: EncodedGeneration, keep: Tensor) -> Sequence[tuple[Readout, Tensor]]:
        after = copy(self)
        after._removed = encoded, keep
        return [(after, encoded.run_keeping(keep))]

    def margins(self, output: Tensor) -> Tensor:
        """Each token's logit less the contrast's, or else, after the generation settings, less the best other's."""
        adjusted = output
        if self._removed:
            encoded, keep = self._removed
            adjusted = encoded.adjusted_keeping(keep, output, self._real.steps)
            if encoded is self._real and not is_rough():  # so that a verdict needs no pass of its own
                self._chosen.update(zip(map(tuple, keep.tolist()), self._choices(output, adjusted), strict=True))
        if self._contrast is not None:
            return self.score(output)
        runner_up = adjusted.scatter(2, self._tokens[None, :, None].expand(len(output), -1, 1), -torch.inf).amax(dim=-1)
        return (_at_tokens(adjusted, self._tokens) - runner_up).nan_to_num(posinf=_CERTAIN, neginf=-_CERTAIN)

    def choices(self, encoded: EncodedGeneration, target: int, probe: Probe) -> Choices:
        """The next token at every position up to the target's own, a language model's prompt among them."""
        (place,) = self.places(target)
        probabilities = encoded.run_everywhere(probe)[0, : place + 1].softmax(dim=-1)
        return Choices(probabilities, self._generator.label, [int(self._tokens[target])] * (place + 1), place)

    def places(self, target: int) -> Sequence[int]:
        lead = 0 if self._generator.has_encoder else len(self._real.source) - 1
        return [lead + self._real.steps[target]]

    def outcomes(self, encoded: EncodedGeneration, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        return self.outcomes_of(encoded, keep, None if self._real.step is None else 0, probe)

    def outcomes_of(
        self, encoded: EncodedGeneration, keep: Tensor, target: int | None, probe: Probe | None = None
    ) -> list[Outcome]:
        """The choice at one target's step after the original tokens, or with no target the whole output."""
        step = None if target is None else self._real.steps[target]
        rewrites = step is None or (self._generator.searches and self._contrast is None)  # a search must be run again
        # Earlier output can be removed only while the rest of it is held, so then each step is judged by itself.
        is_rewritten = encoded.positions_kept(keep)[:, len(self._real.source) :].all(dim=1) & rewrites
        outcomes: dict[int, Outcome] = {}
        if rows := (~is_rewritten).nonzero().flatten().tolist():
            outcomes |= zip(rows, self._step_by_step(encoded, keep[rows], probe, target), strict=True)
        if rows := is_rewritten.nonzero().flatten().tolist():
            written = encoded.written_keeping(keep[rows], probe)
            outcomes |= {row: self._rewritten(ids, step) for row, ids in zip(rows, written, strict=True)}
        return [outcomes[row] for row in range(len(keep))]

    def _are_own(self) -> list[bool]:
        """For each target, whether its token is the one that the model would choose there."""
        own, ids = self._own, self._real.output.ids
        if self._contrast is not None:
            return (self.score(self._logits)[0] >= 0).tolist()
        if own is not None and (self._generator.searches or own.ids == ids):
            return [own.ids[: step + 1] == ids[: step + 1] for step in self._real.steps]
        return (self._logits[0].argmax(dim=-1) == self._tokens).tolist()

    def _rewritten(self, ids: list[int], step: int | None) -> Outcome:
        """A new output against the model's own: all of it, or up to one step."""
        generator = self._generator
        if self._own is None:
            self._own = generator.write(self._real.source, self._real.limit)
        end = None if step is None else step + 1
        holds, text = ids[:end] == self._own.ids[:end], generator.spelled(ids).text
        if not holds:
            return Outcome(_shown(text), False, f"the model writes {_shown(text)}")
        opening = generator.spelled(ids[:end]).text
        return Outcome(
            _shown(text), True, f"the model still writes {_shown(text if opening == text else opening + '…')}"
        )

    def _step_by_step(
        self, encoded: EncodedGeneration, keep: Tensor, probe: Probe | None, target: int | None
    ) -> list[Outcome]:
        """Each token is chosen after the original ones, so one pass serves and nothing is written."""
        targets = slice(None) if target is None else slice(target, target + 1)
        steps, keys = self._real.steps[targets], list(map(tuple, keep.tolist()))

        def choices(logits: Tensor, rows: Tensor) -> list[list[_Choice]]:
            return self._choices(logits, encoded.adjusted_keeping(rows, logits, steps))

        if probe is None and encoded is self._real and all(key in self._chosen for key in keys):
            rows = [self._chosen[key][targets] for key in keys]
        else:
            rows = choices(encoded.run_keeping(keep, probe, steps), keep)
        before = [token for token, _ in choices(self._logits[:, targets], torch.ones_like(keep[:1]))[0]]
        if target is not None:
            return [self._outcome(*row[0], before[0]) for row in rows]
        return [
            Outcome(
                f"{_shown(self._generator.spelled(ids).text)}, each token chosen after the original ones", ids == before
            )
            for ids in ([token for token, _ in row] for row in rows)
        ]

    def _choices(self, logits: Tensor, adjusted: Tensor) -> list[list[_Choice]]:
        """By row and step. `adjusted` are the `logits` after the generation settings."""
        if self._contrast is None:
            tokens = adjusted.argmax(dim=-1)
        else:
            tokens = torch.where(self.score(logits) >= 0, self._tokens, self._contrast)
        probabilities = logits.softmax(dim=-1).gather(2, tokens[..., None])[..., 0]
        return [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), probabilities.tolist(), strict=True)]

    def _outcome(self, token: int, probability: float, before: int) -> Outcome:
        """At one step, where `before` was chosen at the real input."""
        label, holds = self._generator.label(token), token == before
        share = f"({percent(probability, rough=True)})"
        if self._contrast is not None:
            other = self._contrast if token != self._contrast else int(self._tokens[0])
            does = f"prefers “{label}” {share} to “{self._generator.label(other)}” there"
        elif self._generator.is_end(token):
            does = f"ends the output there {share}"
        else:
            is_alike = not holds and label == self._generator.label(before)  # a label does not show a leading space
            does = f"writes “{label}” {share} there{', with other spacing' if is_alike else ''}"
        return Outcome(f"“{label}” {share}", holds, f"the model still {does}" if holds else f"the model {does}")

    def _about(self, step: int, is_own: bool) -> str:
        """A token that the output repeats is told apart by its turn, as in: the 2nd “the”."""
        generator, ids, labels = self._generator, self._real.output.ids, self._real.labels
        label, given = labels[step], "" if is_own else "given "
        turn = f"{ordinal(labels[: step + 1].count(label))} " if labels.count(label) > 1 else ""
        if self._contrast is not None:
            return f"{'the ' if turn else ''}{turn}“{label}” rather than “{generator.label(self._contrast)}”"
        if generator.is_end(ids[step]) and step == len(ids) - 1:
            return f"the end of the {given}output"
        noun = "" if turn else f"{generator.noun} "
        return f"the {turn}{given}{noun}“{label}”"


def _at_tokens(output: Tensor, tokens: Tensor) -> Tensor:
    """[batch, step, token] -> [batch, step], at one token for each step."""
    return output.gather(2, tokens[None, :, None].expand(len(output), -1, 1))[..., 0]


def _shown(text: str) -> str:
    return f"“{text}”" if text.strip() else "an empty output"
