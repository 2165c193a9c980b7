"""Naming a file that cannot be read for what it is, from its first bytes."""

import codecs
import re

from heedmap.attribution.errors import InputError

_UNPACK = "Unpack it, and choose the file inside"
_EXPORT = "Export the data as CSV, JSON or plain text"
# A pattern for the file's start, what the file is, and what to do. None of them can begin a text file by chance.
_SIGNATURES = [
    (rb"\xba\x16\x4f\x2f", "a fastText model (.bin)", "Use its vectors as text, the .vec file"),
    (rb"PK\x03\x04.*xl/workbook\.bin", "a binary Excel workbook (.xlsb)", "Save it as .xlsx or CSV"),
    (rb"PK\x03\x04.*xl/(workbook|worksheets)", "an Excel workbook", "Save it as CSV or plain text"),
    (rb"PK\x03\x04.*word/document", "a Word document", "Save it as plain text, or its table as CSV"),
    (rb"PK\x03\x04.*ppt/presentation", "a PowerPoint file", "Save it as plain text"),
    (rb"PK\x03\x04.*opendocument\.spreadsheet", "an OpenDocument spreadsheet (.ods)", "Save it as .xlsx or CSV"),
    (rb"PK\x03\x04.*opendocument\.text", "an OpenDocument text (.odt)", "Save it as .docx or plain text"),
    (rb"PK\x03\x04.*Index/Document\.iwa", "an Apple Numbers or Pages file", _EXPORT),
    (rb"PK\x03\x04.*/data\.pkl", "a PyTorch file, which could run code when opened", _EXPORT),
    (rb"PK\x03\x04.*\.npy", "a NumPy archive (.npz)", _EXPORT),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\xd0\xcf\x11\xe0", "an old or password-protected Excel or Word file", "Save it as .xlsx, .docx or CSV"),
    (rb".{257}ustar(\0| {2}\0)", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", _UNPACK),
    (rb"BZh\d1AY&SY|\x28\xb5\x2f\xfd", "packed with bzip2 or Zstandard", "Unpack it, or pack it with gzip or xz"),
    (rb"%PDF-\d", "a PDF file", "Save it as plain text, or its table as CSV"),
    (rb"\{\\rtf1", "a rich text file (.rtf)", "Save it as .docx or plain text"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP", "an image", "Choose a file that holds text"),
    (rb".{128}DICM.\0", "a DICOM image", _EXPORT),
    (rb"PAR1\x15", "a Parquet table", _EXPORT),
    (rb"ARROW1\0|FEA1.*FEA1$|\xff\xff\xff\xff", "an Arrow or Feather table", "Save it as Parquet or CSV"),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array (.npy)", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code when opened", _EXPORT),
    (rb'.{4}\0{4}\{"|GGUF.\0', "a model's weights (safetensors or GGUF)", "Choose a file of data"),
    (rb"\$FL[23]@\(#\)|<stata_dta>|\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "an SPSS, Stata or SAS file", _EXPORT),
    (rb"(RD[XA][23]\n)?X\n\0\0\0", "an R data file", _EXPORT),
]
_COMMENTS = rb"(?:\s*[%#][^\n]*\n)*+\s*"
_TAGGED_WORD = rb"(?:\S+[ \t])+(?:O|[BIES]-[A-Za-z]{3,})[ \t]*\r?\n\s*"
_PARSED_WORD = rb"1(?:\t[^\t\n]+){2}\t[A-Z]+(?:\t[^\t\n]+){2}\t\d+\t[a-z:]+\t"
_CONLL = (
    rb"-DOCSTART-|# (?:sent_id|newdoc)\b",
    _COMMENTS + _PARSED_WORD,
    _COMMENTS + rb"(?=.{0,999}[ \t]B-[A-Za-z]{3})(?:" + _TAGGED_WORD + rb"){3}",
)
_SERIES = "Give one series as a table, with a row for each time and a column for each feature"
# Formats of text that would otherwise pass for a table, with the wrong columns.
_TEXT_FORMATS = [
    (_COMMENTS + rb"(?i:@relation)\s", "a Weka ARFF file", "Save its data as CSV, with a header"),
    (_COMMENTS + rb"(?i:@problemname)\s", "a UCR/UEA time series file (.ts)", _SERIES),
    (b"|".join(_CONLL), "a CoNLL file, with a line for each word", "Give a table with a row for each text"),
]
_UCR_NAME = re.compile(r"_(TRAIN|TEST)(\.(tsv|txt))?(\.[gx]z)?$")
_UCR_ROW = re.compile(rb"\s*(?:(?:[-+.\deE]++|NaN)[ \t,]++){8}")
_END_BYTES = 50_000  # a zip file lists its members at its end


def refuse_known_binary(content: bytes, name: str) -> None:
    ends = content[:_END_BYTES] + content[-_END_BYTES:] * (len(content) > _END_BYTES)
    for pattern, kind, remedy in (*_SIGNATURES, *_TEXT_FORMATS):
        if re.match(pattern, ends.removeprefix(codecs.BOM_UTF8), re.DOTALL):
            raise InputError(f"{name} is {kind}, which cannot be read here. {remedy}.")
    if _UCR_NAME.search(name) and _UCR_ROW.match(ends):
        raise InputError(f"{name} is a UCR archive file, with a label and a whole series on each line. {_SERIES}.")
