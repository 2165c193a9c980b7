"""The methods' names and descriptions, apart from their code so that help texts and reports need no torch."""

from dataclasses import dataclass
from typing import Literal

from heedmap.attribution.errors import InputError

DEFAULT_METHOD = "auto"

CITED_SHARE = 0.2  # of the top source's value, from which another is cited too
LEAST_CITED = 0.25  # nats

Checking = bool | Literal["quick"]
DEFAULT_CHECK: Checking = "quick"
MEANING = ("baseline", "score")  # the arguments that, with the method, say what a value means


@dataclass(frozen=True)
class Entry:
    title: str
    meaning: str


CATALOGUE = {
    "auto": Entry("Auto", "how far the score falls when that unit alone is really removed"),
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

GRADIENT_METHODS = ("integrated_gradients", "gradient", "gradient_x_input")
BY_REMOVAL = ("auto", "occlusion", "shapley")


def require_checking(check: object) -> Checking:
    if isinstance(check, bool):
        return check
    if check == "quick":
        return "quick"
    raise InputError(f'check must be true, false or "quick", not {check!r}.')


def title_of(method: str) -> str:
    return CATALOGUE[method].title if method in CATALOGUE else method
