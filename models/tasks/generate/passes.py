"""Teacher-forced passes over one source and one output: the scores of its steps, and their gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.tasks.generate.writer import Writer

STEPS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Passes:
    """Inputs are the source's vectors, then the prefix's unless it is held fixed. A target indexes `steps`."""

    writer: Writer
    prefix: Tensor  # [1, position, width], up to the last explained step
    steps: Sequence[int]
    tokens: Tensor  # [target]: the token at each explained step
    score_kind: str
    rival: int | None = None  # the score is then the log-odds against this token

    def logits(self, inputs: Sequence[Tensor], tap: Tap | None = None) -> Tensor:
        """[batch, target, token]"""
        memory = self.writer.encode(inputs[0], tap)
        return self.writer.decode(memory, self._prefix(inputs), tap, self.steps)[1]

    def score(self, *inputs: Tensor) -> Tensor:
        return self.scores_of(self.logits(inputs))

    def scores_of(self, logits: Tensor, targets: Sequence[int] | None = None) -> Tensor:
        """[batch, target]"""
        tokens = self.tokens if targets is None else self.tokens[list(targets)]
        chosen = tokens[None, :, None].expand(len(logits), -1, 1)
        if self.rival is not None:
            return logits.gather(2, chosen)[..., 0] - logits[..., self.rival]
        log_probability = logits.log_softmax(dim=-1).gather(2, chosen)[..., 0]
        return log_probability.exp() if self.score_kind == "probability" else log_probability

    def gradients(self, inputs: tuple[Tensor, ...], targets: Sequence[int]) -> Iterator[tuple[Tensor, ...]]:
        """For each input, [some targets, batch, position, width].

        The encoder runs once. A few steps at a time share one backward pass, and skip the decoder's later positions.
        Attention goes through a tap, since fused attention cannot batch its backward pass.
        """
        leaves = tuple(x.detach().requires_grad_() for x in inputs)
        memory = self.writer.encode(leaves[0], Tap())
        groups = -(-len(targets) // STEPS_AT_ONCE)
        for group in range(groups):
            if len(inputs[0]) == 1 and len(targets) == len(self.steps) > 4 * STEPS_AT_ONCE:
                progress.report("Taking gradients", group, groups)
            some = targets[group * len(targets) // groups : (group + 1) * len(targets) // groups]
            yield self._backward(leaves, memory, some)

    def _backward(self, leaves: tuple[Tensor, ...], memory: Tensor, targets: Sequence[int]) -> tuple[Tensor, ...]:
        steps = [self.steps[target] for target in targets]
        states, logits = self.writer.decode(memory, self._prefix(leaves)[:, : max(steps)], Tap(), steps)
        (slopes,) = torch.autograd.grad(self.scores_of(logits, targets).sum(), states)
        del logits
        return each_step_alone(states, slopes, leaves)

    def _prefix(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[1] if len(inputs) > 1 else self.prefix.expand(len(inputs[0]), -1, -1)


def each_step_alone(states: Tensor, slopes: Tensor, leaves: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Each target's gradients, from the `slopes` of the scores' sum at the `states` [batch, target, width].

    A step's score depends on its own state alone, so the wide vocabulary layer is differentiated once for all.
    """
    alone = torch.eye(states.shape[1], dtype=slopes.dtype, device=slopes.device)[:, None, :, None] * slopes
    return torch.vmap(lambda slope: torch.autograd.grad(states, leaves, slope, retain_graph=True))(alone)
