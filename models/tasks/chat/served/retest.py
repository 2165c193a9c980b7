"""The verdict where a server cannot score: does the real model still say it, once the screen's evidence is gone?

Such a server words its answers differently from one call to the next. So it answers more than once, with and without
the evidence, and what is looked for is the claim and not the wording.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex
import torch

from heedmap.attribution.units import Target, Unit
from heedmap.attribution.verdicts import VERDICT_OF, Check
from heedmap.attribution.wording import enumerated
from heedmap.models.tasks.chat.answer import Answer
from heedmap.models.tasks.chat.model import Reply
from heedmap.models.tasks.chat.reliance import is_stated
from heedmap.models.tasks.chat.schema import source_name
from heedmap.models.tasks.chat.support import Claim, content_words, supports

TRIES = 2
_NAME = regex.compile(r"(?<=\w\W+)\p{Lu}\w+")  # a sentence's first word has a capital anyway
_LONGEST_QUOTE = 160


@dataclass(frozen=True)
class Claims:
    """Whether another answer to the same question says what the parts of one answer said."""

    answer: Answer
    question: str
    checker: str | None  # the entailment model
    device: torch.device

    def is_in(self, other: str, target: int, source: str = "") -> bool | None:
        """None where it cannot be told. `source` is the text that the part is thought to come from."""
        part = self.answer.parts[target]
        text = self.answer.text[part.start : part.end]
        if text in other and is_stated(text, [other]):
            return True
        if part.kind in ("tool", "argument") or not other.strip():
            return False
        words = self._telling_words(text, source)
        kept = len(words & content_words(other)) / len(words) if words else 0.5
        (found,) = supports([Claim(text)], [other], question=self.question, model=self.checker, device=self.device)
        if found.supported is None:
            return True if kept > 0.5 else None if kept else False
        # An answer can keep every word and deny the claim, so words alone never overrule the entailment model.
        return None if kept > 0.5 and not (found.supported or found.contradicted) else found.supported

    def are_in(self, other: str) -> bool:
        """Whether no part is seen to be gone."""
        return all(self.is_in(other, target) is not False for target in range(len(self.answer.parts)))

    def _telling_words(self, text: str, source: str) -> frozenset[str]:
        """What a rewording would keep: the numbers and names that the source gave and the question did not."""
        words = content_words(text)
        numbers = {word for word in words if word[0].isdigit()}
        specific = numbers | content_words(" ".join(_NAME.findall(text)))
        for narrower in (words - content_words(self.question), content_words(source), specific):
            words = words & narrower or words
        return words


@dataclass(frozen=True)
class Retest:
    """Puts the real model's experiment in the place of the screen's, in each target's challenge."""

    model: str
    screen: str
    claims: Claims
    units: Sequence[Unit]
    titles: Sequence[str]
    answers_without: Callable[[Sequence[Sequence[Unit]]], list[Reply]]  # one new answer for each set of units

    def __call__(self, checks: Sequence[Check]) -> list[dict[str, Any]]:
        tops = [tuple(sorted(check["top"])) for check in checks]
        sets = list(dict.fromkeys([(), *tops])) if any(tops) else []
        replies = self.answers_without([[self.units[unit] for unit in units] for units in sets for _ in range(TRIES)])
        answers = {units: replies[at * TRIES : (at + 1) * TRIES] for at, units in enumerate(sets)}
        targets = self.claims.answer.targets
        return [
            {**check, **(self._tested(at, target, top, answers) if top else self._untested(target))}
            for at, (check, target, top) in enumerate(zip(checks, targets, tops, strict=True))
        ]

    def _untested(self, target: Target) -> dict[str, Any]:
        cause = f"The screen, {self.screen}, found no source for {target.about}, so {self.model} was not asked again."
        return {"lead": "Not judged.", "summary": f"Not judged. {cause}"}

    def _tested(
        self, at: int, target: Target, top: tuple[int, ...], answers: Mapping[tuple[int, ...], Sequence[Reply]]
    ) -> dict[str, Any]:
        source = " ".join(self.units[unit].label for unit in top)
        named = enumerated([source_name(self.units[unit], self.titles) for unit in top], longest=100)
        repeated = sum(bool(self.claims.is_in(one.text, at, source)) for one in answers[()])
        # That a claim is missing from an answer that is not all there shows nothing.
        unfinished = {one.text for one in answers[top] if one.is_cut_short or not one.text.strip()}
        says = {one.text: self.claims.is_in(one.text, at, source) for one in answers[top]}
        says |= {text: says[text] or None for text in unfinished}
        shown = max(says, key=lambda text: (says[text] is not False, bool(says[text])))
        after = enumerated([shown], longest=_LONGEST_QUOTE) if shown.strip() else "nothing"
        is_confirmed = repeated == TRIES and says[shown] is False
        lead = f"{'Confirmed' if is_confirmed else 'Not confirmed'} on {self.model} for {target.about}."
        if repeated < TRIES:
            rest = f"Even with nothing removed, only {repeated} of its {TRIES} new answers clearly said so."
        elif is_confirmed:
            rest = (
                f"It said so in {TRIES} of {TRIES} new answers, and in none of {TRIES} without {named}. "
                f"It then answered {after}."
            )
            if self.claims.checker is None and self.claims.answer.parts[at].kind not in ("tool", "argument"):
                rest += " The answers were compared by their words alone."
        elif shown in unfinished and not says[shown]:
            rest = f"Without {named}, its answer was empty or cut off, which shows nothing."
        else:
            rest = f"Without {named}, it answered {after}, which {'says' if says[shown] else 'may say'} much the same."
        reason = "confirmed" if is_confirmed else "diffuse"
        return {
            "verdict": VERDICT_OF[reason],
            "reason": reason,
            "lead": lead,
            "summary": f"{lead} {rest}",
            "after": after,
            "changes": is_confirmed,
            "share": 1.0 if is_confirmed else None,
            "missed": [],
            "overstated": [],
            "answers": {"with": [one.text for one in answers[()]], "without": [one.text for one in answers[top]]},
        }
