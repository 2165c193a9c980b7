"""Documents as people save them."""

import io
from contextlib import suppress

import docx
import pypdf
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from heedmap.attribution.errors import InputError
from heedmap.models.data.documents import read_document
from heedmap.models.data.files.source import Upload

TEXT = "The café opened in 1932.\n\nIt’s still there."


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def pdf(*pages, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})

    writer = pypdf.PdfWriter()
    font = names(
        Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"), Encoding=NameObject("/WinAnsiEncoding")
    )
    for text in pages:
        page, stream = writer.add_blank_page(400, 200), DecodedStreamObject()
        stream.set_data(f"BT /F 12 Tf 20 100 Td ({text}) Tj ET".encode("cp1252"))
        page.replace_contents(stream)
        page[NameObject("/Resources")] = names(Font=names(F=font))
    if password:
        writer.encrypt(password)
    return saved(writer.write)


def word(*paragraphs):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    return document


FILES = {
    "a.txt": TEXT.encode(),
    "windows.TXT": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "wide.txt": TEXT.encode("utf-16"),
    "marked.md": TEXT.encode("utf-8-sig"),
    "a.pdf": pdf(*TEXT.split("\n\n")),
    "a.docx": saved(word(*TEXT.split("\n")).save),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_text(name):
    assert read_document(Upload(name, FILES[name])).text == TEXT


def test_word_tables_are_read_in_order_with_tracked_changes_accepted():
    document = word("Before")
    document.add_table(1, 1).cell(0, 0).text = "Inside"
    after = document.add_paragraph("After ")._p
    after.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>1931</w:delText></w:r></w:del>"))
    after.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>1932</w:t></w:r></w:ins>"))

    assert read_document(Upload("a.docx", saved(document.save))).text == "Before\n\nInside\n\nAfter 1932"


def test_a_page_with_no_text_is_reported():
    assert "page 2 of a.pdf" in read_document(Upload("a.pdf", pdf("One", "", "Three"))).notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "is empty"),
        ("a.txt", b"a" * 500_001, "limit of 500,000"),
        ("a.txt", bytes(range(256)), "not text"),
        ("a.pdf", pdf(""), "OCR"),
        ("a.pdf", pdf("Text", password="secret"), "encrypted"),
        ("a.pdf", b"%PDF-1.4 and no more", "damaged PDF"),
        ("a.docx", b"plain words", "not the kind of file"),
        ("a.doc", b"\xd0\xcf\x11\xe0....", "old or password-protected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_gets_a_message(name, content, message):
    with pytest.raises(InputError, match=message):
        read_document(Upload(name, content))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.binary(max_size=12), st.integers(0, 12))
def test_a_damaged_file_gives_text_or_a_message(name, share, noise, lost):
    at = int(share * len(FILES[name]))
    with suppress(InputError):
        assert read_document(Upload(name, FILES[name][:at] + noise + FILES[name][at + lost :])).text.encode()
