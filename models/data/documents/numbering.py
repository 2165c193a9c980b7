"""The numbers that Word puts before a list's items and numbered headings. The file holds only the rules for them."""

import re
from collections.abc import Sequence
from typing import Any

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn

LARGEST_SPELT = 4_000  # in letters or Roman numerals
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


class Numbering:
    """Counts paragraphs, which must come in the document's order."""

    def __init__(self, document: Any) -> None:
        links = [link for link in document.part.rels.values() if link.reltype == RELATIONSHIP_TYPE.NUMBERING]
        rules = [rule for link in links for rule in link.target_part.element]
        self._lists = {rule.get(qn("w:numId")): rule for rule in rules if rule.tag == qn("w:num")}
        self._schemes = {rule.get(qn("w:abstractNumId")): rule for rule in rules if rule.tag == qn("w:abstractNum")}
        self._counts: dict[Any, dict[int, int]] = {}  # lists of one scheme share their counts, by level
        self._restarted: set[tuple[Any, int]] = set()

    def label(self, paragraph: Any, styles: Sequence[Any]) -> str:
        """Such as `2.1 `, or nothing for a bullet. `styles` are the paragraph's, nearest first."""
        holders = [paragraph, *styles]
        items = self._lists.get(_first(holders, "w:pPr/w:numPr/w:numId"))
        if items is None or (scheme := self._scheme_of(items)) is None:
            return ""
        level = int(_first(holders, "w:pPr/w:numPr/w:ilvl") or 0)

        def setting(name: str, level: int) -> str | None:
            own = items.findall(f"{qn('w:lvlOverride')}/{qn('w:lvl')}")
            return _first([rule for rule in (*own, *scheme) if rule.get(qn("w:ilvl")) == str(level)], name)

        counts = {depth: count for depth, count in self._counts.get(scheme, {}).items() if depth <= level}
        restart = _first([rule for rule in items if rule.get(qn("w:ilvl")) == str(level)], "w:startOverride")
        if restart and (items, level) not in self._restarted:
            self._restarted.add((items, level))
            counts[level] = int(restart)
        else:
            counts[level] = counts[level] + 1 if level in counts else int(setting("w:start", level) or 0)
        self._counts[scheme] = counts

        def number(place: re.Match[str]) -> str:
            depth = int(place[1]) - 1
            return _spelt(counts.setdefault(depth, int(setting("w:start", depth) or 0)), setting("w:numFmt", depth))

        pattern = "" if setting("w:numFmt", level) == "bullet" else setting("w:lvlText", level)
        return re.sub(r"%([1-9])", number, pattern[:100]) + " " if pattern else ""

    def _scheme_of(self, items: Any) -> Any:
        """A scheme may only point to the list style that another one defines."""
        scheme = self._schemes.get(_first([items], "w:abstractNumId"))
        if scheme is None or not (style := _first([scheme], "w:numStyleLink")):
            return scheme
        return next((other for other in self._schemes.values() if _first([other], "w:styleLink") == style), None)


def _first(elements: Sequence[Any], path: str) -> str | None:
    found = (element.find("/".join(map(qn, path.split("/")))) for element in elements)
    return next((setting.get(qn("w:val")) for setting in found if setting is not None), None)


def _spelt(count: int, form: str | None) -> str:
    """Forms of other scripts are written in digits."""
    if form == "none":
        return ""
    if form not in ("lowerLetter", "upperLetter", "lowerRoman", "upperRoman") or not 0 < count < LARGEST_SPELT:
        return f"{count:02}" if form == "decimalZero" else str(count)
    text = ""
    if form.endswith("Letter"):  # after z come aa and bb
        text = chr(ord("a") + (count - 1) % 26) * ((count + 25) // 26)
    else:
        for numeral, worth in _ROMAN.items():
            text, count = text + numeral * (count // worth), count % worth
    return text.upper() if form.startswith("upper") else text
