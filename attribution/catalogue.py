"""The methods' names and descriptions, apart from their code so that help texts and reports need no torch."""

from dataclasses import dataclass
from typing import Literal

from heedmap.attribution.errors import InputError


class Unchosen(str):
    """A default method's name, which gives way to a family's own default as a chosen one would not."""

    __slots__ = ()


DEFAULT_METHOD: str = Unchosen("integrated_gradients")

CITED_SHARE = 0.2  # of the top source's value, from which another is cited too
LEAST_CITED = 0.25  # nats

Checking = bool | Literal["quick"]


@dataclass(frozen=True)
class Entry:
    title: str
    meaning: str


CATALOGUE = {
    "auto": Entry(
        "Auto",
        "how far the score falls when a unit is really removed, with the three that do the most together first",
    ),
    "integrated_gradients": Entry(
        "Integrated gradients", "each unit's share of the change in score from the baseline to the real input"
    ),
    "gradient": Entry("Gradient", "how sensitive the score is to a small change in each unit"),
    "gradient_x_input": Entry("Gradient × input", "each unit's value times the score's sensitivity to it"),
    "occlusion": Entry("Occlusion", "how far the score falls when that one unit is removed"),
    "shapley": Entry("Shapley values", "each unit's average effect as units are added in random orders"),
    "attention": Entry("Attention", "the raw attention that the prediction's place gives to each unit"),
    "attention_rollout": Entry("Attention rollout", "attention multiplied through all the layers"),
    "gradient_attention": Entry(
        "Gradient × attention", "each unit's share of the attention that raises the score, followed through the layers"
    ),
    "prediction_difference": Entry("Prediction difference", "how the prediction moved when each unit arrived"),
    "key_masking": Entry(
        "Key masking", "how far the score falls when the question and the answer cannot attend to that one unit"
    ),
}


def chosen_or(method: str, default: str) -> str:
    return str(default) if isinstance(method, Unchosen) else method


def require_checking(check: object) -> Checking:
    if isinstance(check, bool):
        return check
    if check == "quick":
        return "quick"
    raise InputError(f'check must be true, false or "quick", not {check!r}.')


def title_of(method: str) -> str:
    return CATALOGUE[method].title if method in CATALOGUE else method
