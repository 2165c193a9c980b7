"""The text of a user's document: .txt, .md, .pdf or .docx."""

import io
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source, decode, name_of, open_zip, read_bytes, suffix_of

SUFFIXES = (".txt", ".md", ".pdf", ".docx")
MAX_CHARACTERS = 500_000
MAX_PAGES = 1_000
MAX_DOCX_XML_BYTES = 50 * 2**20

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_DOCX_MARKS = {f"{_WORD}tab": "\t", f"{_WORD}br": "\n", f"{_WORD}cr": "\n", f"{_WORD}noBreakHyphen": "-"}
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})

# pypdf logs each flaw that it works around, which would bury a one-line message on the command line.
logging.getLogger("pypdf").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Document:
    text: str
    notes: tuple[str, ...] = ()  # what was in the file and is not in the text, for the user to see


def read_document(source: Source) -> Document:
    """Line ends become `\\n`. Markdown is kept as it is written. The content decides the format, not the name."""
    name, content = name_of(source), read_bytes(source)
    if not content:
        raise InputError(f"{name} is empty. Choose a file with some text in it.")
    if content.lstrip()[:5] == b"%PDF-":
        document = _pdf(content, name)
    elif content.startswith(b"PK\x03\x04"):
        document = _docx(content, name)
    elif content.startswith((b"\xd0\xcf\x11\xe0", b"{\\rtf")):
        raise InputError(f"{name} is an old or password-protected Word file. Save it as a plain .docx or .txt file.")
    elif suffix_of(source) in (".pdf", ".docx"):
        raise InputError(f"{name} is damaged, or is not the kind of file that its name says.")
    elif len(content) > 4 * MAX_CHARACTERS + 4:
        raise _too_long(name)
    else:
        document = Document(decode(content, name))
    text = regex.sub(r"\p{Cs}", "\ufffd", regex.sub(r"\r\n?", "\n", document.text)).strip()
    if not text:
        raise InputError(f"{name} holds no text. If it is a scan, run text recognition (OCR) on it first.")
    if len(text) > MAX_CHARACTERS:
        raise _too_long(name)
    return Document(text, document.notes)


def _pdf(content: bytes, name: str) -> Document:
    import pypdf

    def texts(reader: pypdf.PdfReader) -> Iterator[str]:
        if len(reader.pages) > MAX_PAGES:
            raise InputError(f"{name} has more than the limit of {MAX_PAGES:,} pages. Split it.")
        for number, page in enumerate(reader.pages):
            progress.report("Reading the PDF", number, len(reader.pages))
            yield page.extract_text().translate(_LIGATURES).strip()

    try:
        pages = _within_limit(texts(pypdf.PdfReader(io.BytesIO(content))), name)
    except InputError:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise InputError(f"{name} is encrypted. Save a copy with no password.") from None
    except Exception as error:  # pypdf raises many kinds on a broken file
        raise InputError(f"{name} is a damaged PDF ({' '.join(str(error).split())[:100]}). Save it again.") from error
    blank = [str(number) for number, text in enumerate(pages, 1) if not text]
    listed = ", ".join(blank[:10]) + (f" and {len(blank) - 10} more" if len(blank) > 10 else "")
    notes = (f"No text was found on page {listed} of {name}. Scanned pages are not read.",) if blank else ()
    return Document("\n\n".join(filter(None, pages)), notes)


def _docx(content: bytes, name: str) -> Document:
    """Paragraphs in order, with those in tables and text boxes, and with tracked changes accepted."""
    import docx

    with open_zip(content, name) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if sum(size for file, size in sizes.items() if file.endswith(".xml")) > MAX_DOCX_XML_BYTES:
        raise _too_long(name)
    try:
        body = docx.Document(io.BytesIO(content)).element.body
        for unwanted in list(body.iter(_FALLBACK, f"{_WORD}moveFrom", f"{_WORD}del", f"{_WORD}pPr")):
            unwanted.clear()
    except Exception as error:  # python-docx passes on the errors of zipfile and lxml
        raise InputError(f"{name} is damaged, or is not a Word document. Save it again as .docx.") from error
    marks = _DOCX_MARKS | {f"{_WORD}p": "\n\n"}
    pieces = (marks.get(node.tag) or node.text or "" for node in body.iter(f"{_WORD}t", *marks))
    text = regex.sub(r"\n{3,}", "\n\n", "".join(_within_limit(pieces, name)))
    has_notes = next(body.iter(f"{_WORD}footnoteReference", f"{_WORD}endnoteReference"), None) is not None
    return Document(text, (f"The footnotes and endnotes of {name} are not read.",) if has_notes else ())


def _within_limit(pieces: Iterable[str], name: str) -> list[str]:
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        if (size := size + len(piece.strip())) > MAX_CHARACTERS:
            raise _too_long(name)
    return kept


def _too_long(name: str) -> InputError:
    return InputError(f"{name} has more than the limit of {MAX_CHARACTERS:,} characters. Split it.")
