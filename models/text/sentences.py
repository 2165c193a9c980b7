"""Where sentences end. It imports no torch.

The layout comes first: tags, labels and line ends cut a text into blocks, except at a line end that only wraps prose.
Wikimedia's sentencex then finds the ends of sentences inside each block. It is told no language: its English rules know
the stops of every script.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import regex
import sentencex

_FULL_LINE = 40  # columns: text is seldom wrapped narrower than this
_LONGEST_LINE = 130  # or wider than this
_RAGGED = 0.7  # the share of its neighbours' width that a wrapped line fills

_TAG = regex.compile(r"<(/?)([\p{L}_][\w:.-]{0,40})(?:\s[^<>\n]{0,300})?/?>")
_INLINE_TAGS = frozenset({"a", "b", "i", "u", "em", "strong", "span", "code", "mark", "sub", "sup"})
_LABEL = regex.compile(
    r"""(?<!\S) (?<! (?:^|\p{STerm}\ ) [^\w\n]{0,4} (?:\w{1,20}\ ){0,2} )   # "Final Answer:" is one label
    \*{0,2} (?=\p{Lu}) (?i:context|question|query|answer|passage|document|instructions?|input|output|q) (?:\ \d{1,3})?
    \*{0,2} :""",
    regex.VERBOSE | regex.MULTILINE,
)

_NUMBER = r"(?:\d{1,3}(?:\.\d{1,3}){0,3}|[a-zA-Z]|[ivxIVX]{2,4})"
_ROW = regex.compile(r"\||[^|]*\ \|\ [^|]*\ \|\ |[^\t]*\t[^\t]*\t")
_WHOLE_LINE = regex.compile(rf"\#{{1,6}}\s|```|[-=_*]{{3,}}$|<[^<>]*>$|{_ROW.pattern}")  # a heading, a rule, a row
_ITEM = regex.compile(  # of a list, or of a log
    r"""[-*+]\s | [•◦▪‣●] | \*{0,2}\(?(?:\d{1,3}|[a-z])[.)]\*{0,2}\s | \[\d{1,3}\]:?\s\p{Lu}
    | \[?(?:\d{4}[-/]\d\d[-/]\d\d[\ T]|\p{L}{3}\ +\d\d?\ )?\d\d:\d\d:\d\d | \[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\b
    """,
    regex.VERBOSE,
)
_FIELD = regex.compile(r"""[*"]{0,2}\w[\w'’/()#-]{0,30}(?:\ [\w'’/()#-]{1,30}){0,3}[*"]{0,2}(?::\**(?:\s|$)|：)""")
_OPENING = regex.compile(  # words that have a capital only at the start of a sentence, and questions that have none
    r"""(?: The|This|That|These|There|It|He|She|We|They|You|Our|Your|My|An?|In|If
          | How|What|Why|When|Where|Who|Which|Is|Are|Do|Does|Did|Can|Could|Should|Would
          | Please|Ignore|Tell|Say|Reply|Answer|Write|Give|Explain|Summari[sz]e|Always|Never ) \b(?!\.)
    | (?i:how|what|why|does|can\ (?:i|you))\b [^.]*\?$""",
    regex.VERBOSE,
)
_UNFINISHED = regex.compile(r"(?r)\ (?:the|an?|of|to|and|or|by|with|from|for|at|in|than|Mrs?\.|Ms\.|Dr\.)$")
_LOWER_CASE = regex.compile(r"\s*[\p{Ps}\p{Pi}\"']?\p{Ll}+(?![\p{Lu}\p{Ll}])")  # "the", and not "iPhone"
_STOP = regex.compile(r"[.!?][\p{Pe}\p{Pf}\"']*(?!\S)|(?![.!?])\p{STerm}")
_WIDE = regex.compile(r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]")

# [1], [doc 2, 3], [1](link), 【4】, ¹ and [citation needed], but not a [MASK] that starts the next sentence
_CITATION = (
    r"(?:\ ?[\[【][^\[\]【】\d]{0,12}\d[^\[\]【】]{0,20}[\]】](?:\([^\s()]{1,300}\))?|\[[a-z\ ]{1,30}\]|[⁰¹²³⁴-⁹])"
)
_ENCLOSING = r"\p{Ps}\p{Pe}\p{Pi}\p{Pf}\"'`*<>"
# sentencex never cuts inside quotes or brackets, however long, and takes quadratic time to pair them. So it sees none.
_HIDDEN = regex.compile(
    rf"""(?P<as_letters>
        \( [^()]{{0,60}} (?<!\p{{STerm}}) \)                       # a short aside
      | (?<=\w)['’](?=\w) | [@\p{{Cs}}]
      | (?<=^\W{{0,8}}) {_NUMBER}\.(?=\**\s) | (?<=:\ )1\.(?=\s)    # the number of an item
      | \b(?:me|ok|ill|id|may|miss|art|no) (?=\.\s\D)              # words that it takes for abbreviations
      | (?<=\b(?:Ms|Sra|डॉ|(?i:approx|e\.g|i\.e|cf|viz|vs|incl|excl|esp|resp|bzw))) \.  # and ones that it lacks
      | (?<=\b(?i:ca?|est|figs?|eqs?|sec|ch|vol|nos?|nr|pp?|art|tab|para|min|max|avg|tel|ext|ref|rs)) \. (?=\s\(?\d)
    ) | (?<=\p{{STerm}}[{_ENCLOSING}]{{0,3}}) {_CITATION}+ | [{_ENCLOSING}\s]""",
    regex.VERBOSE,
)
_TAIL = regex.compile(
    rf"[\p{{Pe}}\p{{Pf}}\"'“`*]*(?:\s»(?!\w))?{_CITATION}*"
)  # what follows a stop and belongs to its sentence
_SPACED_STOP = regex.compile(r"[.!?…]")
_SHORT_OR_ALOUD = regex.compile(r"(?r)(?:\b\p{L}{1,3}\.|[!?…]|\.\.)[\p{Pe}\p{Pf}\"']*$")
_CAPITALISED = regex.compile(r"\W*\p{Lu}\p{Ll}*\ (?<!\bI\ )")
_RUN_ON = regex.compile(r"(?<=\ \p{Ll}{2,30}[.!?])\p{Lu}\p{Ll}*[\ ,]")
_ONLY_A_NUMBER = regex.compile(r"\s*\d{1,2}\.")
_WORD_AHEAD = regex.compile(r"\W{0,20}\w")


def sentence_breaks(text: str) -> list[int]:
    """The places where one sentence gives way to the next, in order, from 0 to the text's length."""
    blocks = sorted({0, len(text), *_at_tags(text), *(label.start() for label in _LABEL.finditer(text))})
    blocks = sorted({*blocks, *(start + at for start, end in pairwise(blocks) for at in _at_lines(text[start:end]))})
    return sorted({*blocks, *(start + at for start, end in pairwise(blocks) for at in _at_stops(text[start:end]))})


def _at_tags(text: str) -> Iterator[int]:
    """On both sides of tags that enclose text. One that is never closed is a word, such as `<mask>`."""
    tags = list(_TAG.finditer(text))
    enclosing = {tag[2] for tag in tags if tag[1]} - _INLINE_TAGS | {"br"}
    return (edge for tag in tags if tag[2] in enclosing for edge in tag.span())


def _at_lines(text: str) -> Iterator[int]:
    """At the start of each line that does not carry on from the one above."""
    whole = text.splitlines(keepends=True)
    starts, lines = [0, *accumulate(map(len, whole))], [line.strip() for line in whole]
    firsts = [at for at in range(len(lines)) if not at or _are_apart(lines[at - 1], lines[at])]
    for first, end in pairwise([*firsts, len(lines)]):
        is_prose = any(map(_STOP.search, lines[first:end]))
        opening = first
        yield starts[first]
        for at in range(first + 1, end):
            width = max(map(_columns, lines[max(at - 2, first) : at + 1]))
            if not _wraps(lines[opening], lines[at - 1], lines[at], width, is_prose):
                opening = at
                yield starts[at]


def _are_apart(above: str, below: str) -> bool:
    """Whether two lines are plainly not one sentence, however long they are."""
    if not above or not below or _WHOLE_LINE.match(above) or _WHOLE_LINE.match(below) or _ITEM.match(below):
        return True
    if _FIELD.match(below) and (_FIELD.match(above) or not _LOWER_CASE.match(below)):
        return True
    return bool(_OPENING.match(below)) and not (_UNFINISHED.match(above) and len(above) >= _FULL_LINE)


def _wraps(opening: str, above: str, below: str, width: int, is_prose: bool) -> bool:
    """Whether `below` carries on from `above`, as it does when that line was full.

    Args:
        opening: The line that `above` itself carries on from, or `above`.
        above: A line.
        below: The next.
        width: That of the widest line nearby.
        is_prose: Whether some sentence among these lines ends in a stop.
    """
    if _UNFINISHED.match(above):
        return True
    is_full = _columns(above) >= max(_FULL_LINE, _RAGGED * min(width, _LONGEST_LINE))
    if not _LOWER_CASE.match(below):
        return is_prose and is_full and _columns(above) <= _LONGEST_LINE and not _FIELD.match(above)
    began_a_sentence = bool(_CAPITALISED.match(opening)) and not _FIELD.match(opening)
    return (is_full and (is_prose or began_a_sentence)) or (is_prose and began_a_sentence and " " in above)


def _columns(line: str) -> int:
    return len(line) + len(_WIDE.findall(line))


def _at_stops(block: str) -> Iterator[int]:
    """After each sentence of a block, with its closing quotes and its citations."""
    if _ROW.match(block.strip()) and "\n" not in block.strip():
        return
    plain = _HIDDEN.sub(lambda found: ("x" if found["as_letters"] else " ") * len(found[0]), block)
    start = 0
    for sentence in sentencex.get_sentence_boundaries("en", plain):
        stop = sentence["start_index"] + len(sentence["text"].rstrip())
        tail = _TAIL.match(block, stop)
        end = tail.end() if tail else stop
        if start < stop and _ends_a_sentence(block, start, stop, end):
            start = end
            yield end


def _ends_a_sentence(block: str, start: int, stop: int, end: int) -> bool:
    """Whether to take a cut that sentencex offers. It also cuts addresses, and after abbreviations that it lacks."""
    if not _WORD_AHEAD.match(block, end) or _ONLY_A_NUMBER.fullmatch(block, start, end):
        return False
    if _SPACED_STOP.match(block, stop - 1) and not block[end].isspace() and not _WIDE.match(block, end):
        has_lost_a_space = _RUN_ON.match(block, end) and _OPENING.match(block, end)  # "in.The", and not "torch.Tensor"
        return bool(has_lost_a_space) or (block[end - 1] == "]" and block[end].isupper())
    # Who starts one sentence with a capital starts the next with one: `"Why?" he asked`, `Rosa sp. grows`.
    is_in_doubt = _LOWER_CASE.match(block, end) and _SHORT_OR_ALOUD.match(block, start, end)
    return not (is_in_doubt and (_CAPITALISED.match(block, start) or stop < end))
