"""Whether the sources say what an answer says.

Reliance cannot tell: an invented sentence that reuses a name really does rely on the documents, for that name. So each
sentence is put to an entailment model, as SummaC does (Laban et al., 2022).

1. The sources are cut into passages: a sentence, or lines that mean little apart, such as the fields of one record.
2. A premise is the few passages that together hold most of the claim's words. Another is made of cited passages alone.
3. The model's odds that a premise entails the claim are cut for each word of the claim that no source has.
4. The claim is supported if the better premise leaves those odds at evens or more.
5. It is contradicted if one passage, with nearly the same words, plainly says otherwise.

The constants were chosen on the tuning half of `benchmarks/support.py`.
"""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import regex
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from heedmap.models.tasks.chat.entailment import DEFAULT_MODEL, Entailment, Odds, Pair, entailment_model, is_foreign
from heedmap.models.text.spans import Span, sentence_spans, trimmed

Place = tuple[int, int, int]  # document, start, end

_LONGEST_PASSAGE = 400  # characters
_MOST_PASSAGES = 4  # in one premise
_NEW_WORD = 2.5  # divides the odds
_CONTRADICTION = 0.9  # the least probability
_OVERRULING = 0.99  # the same, where the whole premise entails the claim
_MOST_CHANGED = 2  # words of a claim that the passage which contradicts it may lack, unless one is a number
_SHORT = 4  # words, in a reply that needs its question
_UNREAD_SHARE = 1 / 3  # of a document, above which its language may be why nothing was found

_WORD = regex.compile(r"\d+(?:[.,]\d+)*|[\p{Han}\p{Hiragana}]|\p{Lu}?[\p{Ll}\p{M}]+|[\p{L}\p{M}]+")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split()) if word != "one"}
_ABOUT_SOURCES = (
    "passage passages document documents context information question answer based given provided according"
)
_EMPTY_WORDS = (ENGLISH_STOP_WORDS | {"yes", *_ABOUT_SOURCES.split()}) - set(_DIGITS)
_LINKING = """additionally alternatively overall summary note important example follow steps include provide mention
suggest involve specific does use using like"""  # words that add no fact, and so are never new
_SOURCE = r"(?:passage|document|source|context|text|information)s?"
_FRAMING = regex.compile(
    rf"""^(?: [-*+•]\s | \#+\s | \**(?:\d{{1,2}}[.)]|step\ \d+[:.])\**\s        # the mark of an item
          | (?:based\ on|according\ to)\ (?:the\ )?(?:given\ |provided\ |above\ )?{_SOURCE}
            (?:\ \d+|\ provided|\ given|\ above|\ (?:provided\ )?in\ (?:the\ )?(?:given\ )?{_SOURCE}(?:\ \d+)?)?[,:]
          | {_SOURCE}\ \d+(?::|\ \w+s\ that) | \s )+
      | \ ?\((?:see\ |from\ )?{_SOURCE}\ \d+(?:(?:,|\ and|\ &)\ (?:{_SOURCE}\ )?\d+)*\) | \ ?\[\^?\d{{1,3}}\] | \*\*""",
    regex.VERBOSE | regex.IGNORECASE,
)
_REFERS_BACK = regex.compile(r"(?:It|Its|They|Their|He|His|She|Her|This|These|Yes|No)\b")
_BARE_REPLY = regex.compile(r"(?i)(?:yes|no)\W+(?:it|they|he|she|there|you|we|I) \w+(?: not|['’]t)?\W*")
_FINISHED = regex.compile(r"(?r)(?:(?![?？])\p{STerm}[\p{Pe}\p{Pf}\"']*(?:\[\d+\])*|\},|>)$")
_ASKS = regex.compile(r"(?r)[?？؟]$")
# Where to cut a sentence that is too long, the best first: after a JSON record, a clause, a word, or anywhere.
_CUTS = [regex.compile(cut) for cut in (r"\},", r"[,;]\s|,(?=\")|[，；]", r"\s", r"(?s).{100}")]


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
    """Check one answer's sentences, given in order, against the documents. `model` is what `support_model` gave."""
    if model is None or not claims:
        return [Support(not_checked="the check is turned off")] * len(claims)
    judge = entailment_model(model, device)
    if judge is None:
        return [Support(not_checked=f"the entailment model {model} could not be downloaded or read")] * len(claims)
    sources = _Sources(documents, question, judge.languages)
    checks = [_Check(claim, sources, judge, is_first=at == 0) for at, claim in enumerate(claims)]
    odds = judge.odds([pair for check in checks for pair in check.pairs])
    return [check.decided(odds) for check in checks]


def content_words(text: str) -> frozenset[str]:
    """Its numbers, and the first four letters of each word that carries meaning, so that "lasts" is "lasting"."""
    words = (_DIGITS.get(word, word) for word in map(str.lower, _WORD.findall(text)) if word not in _EMPTY_WORDS)
    stems = (word.replace(",", "") if word[0].isdigit() else word[:4].removesuffix("s") for word in words)
    return frozenset(filter(None, stems))


class _Sources:
    """The passages of the documents, with an index of their words."""

    def __init__(self, documents: Sequence[str], question: str, languages: Collection[str]) -> None:
        self._documents, self._languages = documents, languages
        self.places = {(document, *span) for document, text in enumerate(documents) for span in _passages(text)}
        self._holders: defaultdict[str, list[Place]] = defaultdict(list)
        for place in sorted(self.places):
            for word in content_words(self.text([place])):
                self._holders[word].append(place)
        self.words = self._holders.keys() | content_words(question) | content_words(_LINKING)
        # A user's message may hold the context too.
        asked = [question[start:end] for start, end in sentence_spans(question)]
        self.question = next(filter(_ASKS.search, reversed(asked)), asked[0] if len(asked) == 1 else "")

    def text(self, places: Sequence[Place]) -> str:
        passages = (self._documents[document][start:end] for document, start, end in sorted(places))
        return " ".join(word for passage in passages for word in passage.split())

    def covering(self, words: Collection[str], among: Collection[Place]) -> list[Place]:
        """The passage that holds most of the words, rare ones counting more; then the one with most of the rest."""
        chosen: list[Place] = []
        left = sorted(words)
        while among and len(chosen) < _MOST_PASSAGES:
            gains = self._gains(left, among)
            if chosen and not gains:
                break
            ties = self._gains(sorted(content_words(self.question)), among)
            best = max(gains or ties or [min(among)], key=lambda place: (gains.get(place, 0), ties.get(place, 0)))
            chosen.append(best)
            left = [word for word in left if word not in content_words(self.text([best]))]
        return chosen

    def _gains(self, words: Sequence[str], among: Collection[Place]) -> dict[Place, float]:
        gains: defaultdict[Place, float] = defaultdict(float)
        for holders in (self._holders.get(word, ()) for word in words):
            for place in holders:
                if place in among:
                    gains[place] += math.log(1 + len(self.places) / len(holders))
        return gains

    @cached_property
    def have_unread(self) -> bool:
        """Whether much of any document is in a language that the model does not read."""
        balance: defaultdict[int, float] = defaultdict(float)
        for document, start, end in self.places:
            is_unread = is_foreign(self._documents[document][start:end], self._languages)
            balance[document] += (end - start) * (is_unread - _UNREAD_SHARE)
        return any(excess > 0 for excess in balance.values())


class _Check:
    """One claim, and the pairs by which it is judged."""

    def __init__(self, claim: Claim, sources: _Sources, judge: Entailment, is_first: bool) -> None:
        self._sources, self._judge = sources, judge
        self._text = " ".join(_FRAMING.sub("", claim.text).split()) or claim.text
        self._words = self._sought = frozenset() if _BARE_REPLY.fullmatch(self._text) else content_words(self._text)
        hypotheses = [self._text] if self._words else []
        if is_first and sources.question and (len(self._text.split()) <= _SHORT or _REFERS_BACK.match(self._text)):
            # "37 months." is also read as the reply that it is, and "Yes." only so.
            hypotheses.append(f"{sources.question} {self._text}")
            self._sought |= content_words(sources.question)
        self._fullest = hypotheses[-1] if hypotheses else ""
        self._is_unread = is_foreign(self._text, judge.languages)
        self.pairs: dict[Pair, list[Place]] = {}  # the passages of each premise, the nearest first
        cited = {place for place in sources.places if any(_overlap(place, other) for other in claim.cited)}
        for among, hypothesis in product(() if self._is_unread else (sources.places, cited), hypotheses):
            places = sources.covering(self._sought, among)
            while places and not judge.fits((sources.text(places), hypothesis)):
                places.pop()
            if places:
                self.pairs[sources.text(places), hypothesis] = places

    def decided(self, odds: Mapping[Pair, Odds]) -> Support:
        sources, judge = self._sources, self._judge
        if not sources.places:
            return Support(0.0, False)
        if self._is_unread:
            return Support(not_checked=f"{judge.name} does not read its language")
        if not self._fullest:
            return Support(not_checked="it states nothing by itself")
        if not self.pairs:
            return Support(not_checked=f"it is too long for {judge.name}")
        scores = {
            pair: self._support(pair, odds[pair]) for pair in self.pairs if not is_foreign(pair[0], judge.languages)
        }
        # The sources may say "37 months" of something that was not asked.
        replies = [pair for pair in scores if pair[1] == self._fullest]
        is_denied = replies and all(odds[pair].contradiction >= _CONTRADICTION for pair in replies)
        best = max(replies if is_denied else scores, key=scores.__getitem__, default=None)
        if best and scores[best] >= 0.5:
            # What one passage says of one product, with the name of another from a second, can pass for entailment.
            overruled = self._denial(best, _OVERRULING)
            return overruled or Support(scores[best], True, checked_against=sorted(self.pairs[best]))
        for pair in replies:
            if odds[pair].contradiction >= _CONTRADICTION and (denial := self._denial(pair, _CONTRADICTION)):
                return denial
        if not best or sources.have_unread:
            return Support(not_checked=f"{judge.name} does not read the language of its sources")
        if not self._words:  # the models seldom confirm a bare "Yes."
            return Support(not_checked="it states nothing by itself")
        return Support(scores[best], False, checked_against=sorted(self.pairs[best]))

    def _support(self, pair: Pair, odds: Odds) -> float:
        if is_foreign(self._text, {"en"}) or is_foreign(pair[0], {"en"}):
            return odds.entailment  # our words are English ones, and a translation shares none with its source
        lessened = odds.entailment * _NEW_WORD ** -len(self._words - self._sources.words)
        return lessened / (lessened + 1 - odds.entailment) if lessened else 0.0

    def _denial(self, pair: Pair, least: float) -> Support | None:
        """The result, if a passage of this premise has nearly the claim's words and contradicts it alone.

        These models see contradictions in unrelated texts, and in passages that were not written side by side.
        """
        for place in self.pairs[pair]:
            alone = self._sources.text([place]), pair[1]
            words = content_words(alone[0])
            changed = self._words - words
            is_on_subject = len(self._sought & words) >= max(len(changed), 1)
            is_close = len(changed) <= _MOST_CHANGED or any(word[0].isdigit() for word in changed)
            if is_on_subject and is_close and (odds := self._judge.odds([alone])[alone]).contradiction >= least:
                return Support(self._support(alone, odds), False, True, [place])
        return None


def _passages(text: str) -> list[Span]:
    """Sentences, each joined to the one before if that is a bare line or a question, or if it refers back to it.

    Apart, "Warranty: 12 months" could be set beside the name of another product. A question alone states nothing.
    """
    passages: list[Span] = []
    for start, end in (part for sentence in sentence_spans(text) for part in _shortened(text, sentence)):
        first, last = passages[-1] if passages else (start, start)
        is_near = first < last and end - first <= _LONGEST_PASSAGE and text.count("\n", last, start) < 2
        leans = not _FINISHED.match(text, first, last) or _REFERS_BACK.match(text, start)
        if is_near and leans and not _ASKS.match(text, start, end):
            passages[-1] = first, end
        else:
            passages.append((start, end))
    return [span for span in passages if not _ASKS.match(text, *span)]


def _shortened(text: str, span: Span, cuts: Sequence[regex.Pattern[str]] = _CUTS) -> Iterator[Span]:
    """The span in parts that are short enough, which `_passages` then packs."""
    start, end = trimmed(text, span)
    if end - start > _LONGEST_PASSAGE or (cuts is _CUTS and cuts[0].search(text, start, end)):  # or several records
        for part in pairwise([start, *(cut.end() for cut in cuts[0].finditer(text, start, end)), end]):
            yield from _shortened(text, part, cuts[1:])
    elif start < end:
        yield start, end


def _overlap(first: Place, second: Place) -> bool:
    return first[0] == second[0] and first[1] < second[2] and second[1] < first[2]
