"""The number that is explained: one class, against all the others or against one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.units import Target

# A raw logit misleads: removing every edge can raise it while the class grows less likely.
SCORES = ("log_odds", "logit", "log_probability", "probability")


@dataclass(frozen=True)
class ClassScore:
    index: int
    against: int | None = None
    kind: str = "log_odds"

    def __post_init__(self) -> None:
        require_choice("score", self.kind, SCORES)
        if self.against == self.index:
            raise InputError("A class cannot be explained against itself. Choose another class for against.")
        if self.against is not None and self.kind != "log_odds":
            raise InputError("One class against another is scored by log_odds. Leave out score or against.")

    def __call__(self, logits: Tensor) -> Tensor:
        """[copy, class] -> [copy, 1]"""
        if self.kind == "log_odds":
            others = torch.cat([logits[:, : self.index], logits[:, self.index + 1 :]], dim=1)
            rival = others.logsumexp(dim=1) if self.against is None else logits[:, self.against]
            return (logits[:, self.index] - rival)[:, None]
        if self.kind != "logit":
            logits = logits.softmax(dim=1) if self.kind == "probability" else logits.log_softmax(dim=1)
        return logits[:, self.index, None]

    def target(self, names: Sequence[str]) -> Target:
        rival = "" if self.against is None else f" against {names[self.against]}"
        return Target(names[self.index] + rival, self.kind)


def class_index(choice: object, names: Sequence[str]) -> int:
    """A class by its name, in any letter case, or by its number."""
    if isinstance(choice, str) or (hasattr(choice, "__index__") and not isinstance(choice, bool)):
        numbers = [str(at) for at in range(len(names))]
        text = choice.strip() if isinstance(choice, str) else f"{choice}"
        spellings = (
            (list(names), [name.casefold() for name in names], numbers) if isinstance(choice, str) else (numbers,)
        )
        for spelling in spellings:
            for wanted in (text, text.casefold()):
                if wanted in spelling:
                    return spelling.index(wanted)
    raise InputError(f"There is no class {choice!r}. Choose one of: {', '.join(names[:20])}.")
