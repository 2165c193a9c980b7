"""Whether a classifier reads one text or two. On one text, a reranker gives a confident score that means nothing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from heedmap.attribution.errors import Question

ALONE = ""  # as `text_pair`, it says that there is no second text
# In the names of models, of their fine-tuning tasks and of their labels.
OF_PAIRS = re.compile(
    r"rerank|marco|cross.?encoder|paraphras|duplicate|equivalent|(?<![a-z])([amqswx]?nli|mrpc|qqp|rte|sts.?b?)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Pairing:
    """What is known of how many texts a model reads."""

    name: str
    sign: str | None  # that it reads two
    is_stated: bool  # and not merely likely

    def require_pair(self, text: str, separators: set[str], *, said_alone: bool) -> None:
        """For a text that came with no second one."""
        if self.is_stated:
            doubt = f"{self.name} {self.sign}, so it scores a pair of texts, and the second text is missing."
            raise Question(doubt, "text_pair", {}, "--text-pair")
        if said_alone:
            return
        if self.sign:
            doubt = f"{self.name} {self.sign}, so it may score a pair of texts. If it does, give the second text."
            raise Question(doubt, "text_pair", {"This model reads one text alone": ALONE}, "--text-pair")
        for separator in sorted(separators):
            if sum(bool(re.search(r"\w", part)) for part in text.split(separator)) > 1:
                raise Question(
                    f"The text has “{separator}” in it, and a typed separator does not make a pair of texts. If it is "
                    "a pair, give what follows as the second text.",
                    "text_pair",
                    {"It is one text, to be read as the model's tokenizer reads it": ALONE},
                    "--text-pair",
                )


def pairing_of(config: Any, usage: Mapping[str, Any], name: str, returns: str | None) -> Pairing:
    """`usage` is what sentence-transformers saved beside the config, and `returns` what the outputs are said to be."""
    labels = [str(label) for label in config.id2label.values()]
    if any("entail" in label.casefold() for label in labels):
        return Pairing(name, "judges entailment", is_stated=True)
    if usage.get("model_type") == "CrossEncoder":
        return Pairing(name, "is a cross-encoder", is_stated=True)
    if hasattr(config, "sentence_transformers") or hasattr(config, "sbert_ce_default_activation_function"):
        # A classifier that was fine-tuned from a reranker inherits this mark, with other labels.
        return Pairing(name, "was saved as a cross-encoder", is_stated=len(labels) == 1)
    # Rerankers are published so. A regressor's config gets its problem_type when transformers trains it.
    if labels == ["LABEL_0"] and not (returns or config.problem_type):
        return Pairing(name, "gives one unnamed score, as a reranker does", is_stated=False)
    names = [
        name,
        *re.split(r"[/\\]", config.name_or_path)[-1:],
        getattr(config, "finetuning_task", None) or "",
        *labels,
    ]
    found = OF_PAIRS.search(" ".join(names))
    return Pairing(name, f"has “{found[0]}” in its name or its config" if found else None, is_stated=False)
