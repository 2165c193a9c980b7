"""Whether the sources say what an answer says, in the judgement of a small entailment model."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.loading import load_from_hub
from heedmap.models.text.spans import sentence_spans

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-small"

Place = tuple[int, int, int]  # document, start, end

_LOCK = threading.Lock()


@dataclass(frozen=True)
class Claim:
    """One sentence of an answer, and the units that it cites."""

    text: str
    cited: Sequence[Place] = ()


@dataclass(frozen=True)
class Support:
    """Whether the sources say what one claim says."""

    support: float | None = None  # 0 to 1
    supported: bool | None = None  # None if not checked
    contradicted: bool = False  # only where `supported` is False
    checked_against: Sequence[Place] = ()  # what says it, what contradicts it, or the nearest text
    not_checked: str = ""  # why not, as a clause


def support_model(named: str | None) -> str | None:
    """The entailment model to use: `named`, else $HEEDMAP_SUPPORT_MODEL, else the default. None for "none"."""
    name = (named or "").strip() or os.environ.get("HEEDMAP_SUPPORT_MODEL", "").strip() or DEFAULT_MODEL
    return None if name.lower() == "none" else name


def supports(
    claims: Sequence[Claim], documents: Sequence[str], *, question: str = "", model: str | None, device: torch.device
) -> list[Support]:
    """Check each sentence of an answer against the documents. `model` is what `support_model` gave."""
    if model is None:
        return [Support(not_checked="the check is turned off")] * len(claims)
    places = [(index, *span) for index, text in enumerate(documents) for span in sentence_spans(text)]
    if not places or not claims:
        return [Support(0.0, False)] * len(claims)
    with _LOCK:
        try:
            network, tokenizer = _loaded(model, device)
        except InputError:
            if model != DEFAULT_MODEL:
                raise
            return [Support(not_checked=f"the entailment model {model} is not on this machine")] * len(claims)
        words = TfidfVectorizer(token_pattern=r"\S+")
        sentences = words.fit_transform(documents[index][start:end] for index, start, end in places)
        entailment = {name.lower(): index for index, name in network.config.id2label.items()}["entailment"]
        found = []
        for claim in claims:
            likeness = (sentences @ words.transform([f"{claim.text} {question}"]).T).toarray()[:, 0]
            nearest = [places[index] for index in sorted(likeness.argsort()[-3:])]
            premise = " ".join(documents[index][start:end] for index, start, end in nearest)
            pair = tokenizer(premise, claim.text, truncation=True, return_tensors="pt").to(device)
            support = network(**pair).logits.softmax(dim=-1)[0, entailment].item()
            found.append(Support(support, support >= 0.5, checked_against=nearest))
    return found


@cache
def _loaded(model: str, device: torch.device) -> tuple[Any, Any]:
    return load_from_hub(model, device)[1:]
