"""Telling a document's text from the name of its file, which is easily given in its place."""

import re

from heedmap.models.data.documents import SUFFIXES

# One word, or a line that starts as a path does. The disk is never asked, since the text may be a visitor's.
_NAME = re.compile(r"\S+|(?:[~.]{0,2}[/\\]|[A-Za-z]:[/\\]|[\w.-]+[/\\]).*")
LONGEST_PATH = 260


def is_file_name(text: str) -> bool:
    text = text.strip()
    return len(text) <= LONGEST_PATH and text.lower().endswith(SUFFIXES) and bool(_NAME.fullmatch(text))
