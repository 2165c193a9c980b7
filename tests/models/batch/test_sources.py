import gzip
import io
import json
import tarfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedmap import InputError
from heedmap.attribution.options import OPTIONS
from heedmap.models.batch.columns import Signature
from heedmap.models.batch.inputs import read_inputs
from heedmap.models.core.registry import TASKS
from heedmap.models.data.files import streams
from heedmap.models.data.files.source import Upload

FIELDS = {name: field for family in TASKS.values() for name, field in family.arguments.items()} | OPTIONS
TAKES = ("question", "passage", "answer", "window_hours", "check")
RECORDS = [
    {"id": "007", "question": "Who, then?", "passage": "Zoë said “hi”; twice.", "label": "Zoë", "topic": "=1+1"},
    {"id": "b", "question": "When?", "passage": "In 1932.", "label": "1932", "topic": "NA"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
FRAME = pd.DataFrame(RECORDS)


def read(source, task="qa", takes=TAKES, **options):
    return list(read_inputs(Signature(task, {name: FIELDS[name] for name in takes}), source, **options).items)


def workbook():
    content = io.BytesIO()
    with pd.ExcelWriter(content) as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"]["E2"].data_type = "s"  # typed as text, and not as a formula
    return content.getvalue()


FORMS = {
    "a.jsonl": LINES.encode(),
    "bom-crlf-blanks.jsonl": ("\n" + LINES.replace("\n", " \r\n\r\n")).encode("utf-8-sig"),
    "wide.jsonl": LINES.encode("utf-16"),
    "windows.JSONL": LINES.encode("cp1252"),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "lines.json": LINES.encode(),
    "list.json": json.dumps(RECORDS, indent=1).encode(),
    "a.csv": FRAME.to_csv(index=False).encode(),
    "titled.csv": ("Export of 3 May\n\n" + FRAME.to_csv(index=False, sep=";")).encode("cp1252"),
    "aliases.tsv": FRAME.rename(columns={"id": "ID", "passage": "Context", "label": "Answer"})
    .to_csv(index=False, sep="\t")
    .encode("utf-16"),
    "a.parquet": FRAME.to_parquet(),
    "a.xlsx": workbook(),
}


@pytest.mark.parametrize("name", [*FORMS, "frame", "list"])
def test_every_form_gives_the_same_items(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS.get(name, b""))
    sources = [tmp_path / name, Upload(name, FORMS[name])] if name in FORMS else [FRAME if name == "frame" else RECORDS]

    for source in sources:
        assert [(item.id, item.arguments, item.label, item.slices, item.error) for item in read(source)] == [
            (one["id"], {key: one[key] for key in TAKES[:2]}, one["label"], {"topic": one["topic"]}, None)
            for one in RECORDS
        ]


def test_lists_of_answers_survive_squad_parquet_and_frames():
    answers = [{"text": text, "answer_start": 0} for text in ("In", "In 1932", "In")]
    paragraph = {"context": "In 1932.", "qas": [{"id": "q", "question": "When?", "answers": answers}]}
    squad = Upload("dev.json", json.dumps({"data": [{"title": "T", "paragraphs": [paragraph]}]}).encode())
    frame = pd.DataFrame([{"question": "When?", "context": "In 1932.", "answers": {"text": ["In", "In 1932"]}}])
    parquet = frame.to_parquet()

    for source in (squad, Upload("dev.parquet", parquet), pd.read_parquet(io.BytesIO(parquet))):
        assert [(item.label, item.arguments["passage"]) for item in read(source)] == [(["In", "In 1932"], "In 1932.")]
    with pytest.raises(InputError, match="SQuAD file"):
        read(squad, "classify", takes=("text",))


def test_a_tables_settings_get_their_types_and_empty_cells_are_left_out():
    table = Upload("a.csv", b"question;window_hours;check\nWho?;1,5;TRUE\nWhy?;;\nHow?;soon;no\n")

    assert [item.arguments for item in read(table)] == [
        {"question": "Who?", "window_hours": 1.5, "check": True},
        {"question": "Why?"},
        {"question": "How?", "window_hours": "soon", "check": False},
    ]


def test_a_bad_line_is_one_bad_item_that_names_its_line(monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE", 1000)
    bad = ["{oops", "[1]", "[" * 200 + "]" * 200, f'{{"question": "{"x" * 5000}"}}']
    content = "\n".join([*bad, '{"question": "a", "Question": "b"}', '{"question": "Who?"}'])

    *failed, twice, good = read(Upload("a.jsonl", content.encode()))

    for line, (item, cause) in enumerate(
        zip(failed, ("not valid", "not an object", "nested", "limit"), strict=True), 1
    ):
        assert f"a.jsonl, line {line}," in item.error and cause in item.error
    assert "twice" in twice.error and (good.id, good.error) == ("5", None)


@pytest.mark.parametrize("record", [{"events": "a.csv"}, {"graph": "a.csv"}, {"graph": ["a.csv"]}], ids=str)
def test_paths_start_beside_the_file_and_an_upload_can_name_none(record, tmp_path):
    (tmp_path / "a.csv").touch()
    (tmp_path / "in.jsonl").write_text(json.dumps(record))

    [from_file] = read(tmp_path / "in.jsonl", takes=record)
    [uploaded] = read(Upload("in.jsonl", json.dumps(record).encode()), takes=record)

    assert str(tmp_path / "a.csv") in str(from_file.arguments)
    assert "cannot name a file" in uploaded.error and not uploaded.arguments


def test_a_cohort_is_a_table_a_folder_or_an_archive_and_one_bad_file_stops_nothing(tmp_path):
    (tmp_path / "ward").mkdir()
    for name, content in {"p1": "hours,code,value\n1,HR,80", "p2": "", "p3": "hours,code,value\n2,HR,90"}.items():
        (tmp_path / "ward" / f"{name}.csv").write_text(content)
    with tarfile.open(tmp_path / "ward.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "ward", "ward")
    options = {"task": "risk", "takes": ["events"], "labels": Upload("y.csv", b"patient,label\np1,1\np3,0")}

    def found(source):
        return [(item.id, item.label, bool(item.error)) for item in read(source, **options)]

    table = Upload("all.csv", b"patient,hours,code,value\np1,1,HR,80\np3,2,HR,90\np1,3,HR,85")
    assert found(table) == [("p1", 1, False), ("p3", 0, False)]
    for source in (tmp_path / "ward", tmp_path / "ward.tar.gz"):
        assert found(source) == [("p1", 1, False), ("p2", None, True), ("p3", 0, False)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no-such-file.jsonl", "does not exist"),
        (Upload("a.csv", b"one,two\n1,2"), "no column that this model takes"),
        (Upload("a.parquet", b"PAR1"), "damaged Parquet"),
        (Upload("a.jsonl.gz", gzip.compress(LINES.encode())[:-9]), "damaged"),
        ({"question": "Who?"}, "not dict"),
    ],
)
def test_what_cannot_be_read_at_all_gets_a_message(source, cause):
    with pytest.raises(InputError, match=cause):
        read(source)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(set(FORMS) - {"a.xlsx"})), st.integers(0, 3000), st.integers(0, 9), st.binary(max_size=6))
def test_damage_gives_items_or_a_message(name, at, cut, put):
    content = FORMS[name]
    at %= len(content)

    try:
        items = read(Upload(name, content[:at] + put + content[at + cut :]))
    except InputError:
        return

    assert all(isinstance(item.id, str) for item in items)
