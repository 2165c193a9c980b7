import pytest

from heedmap import InputError, Question
from heedmap.models.data.files.source import Upload, read_text
from heedmap.models.data.files.tables import read_table

OTHER_FORMATS = {
    "eng.train": ("CoNLL", "-DOCSTART- -X- -X- O\n\nEU NNP B-NP B-ORG\nrejects VBZ B-VP O\n"),
    "train.txt": ("CoNLL", "We\tO\nsaw\tO\nOslo\tB-LOC\n.\tO\n\nIt\tO\n"),
    "ud.conllu": ("CoNLL", "# text = Hi\n1\tHi\thi\tINTJ\tUH\t_\t0\troot\t_\t_\n"),
    "iris.arff": ("ARFF", "% Flowers\n\n@RELATION iris\n@ATTRIBUTE width NUMERIC\n@DATA\n1.5\n"),
    "Motion.ts": ("UCR", "# Wrists\n@problemName Motion\n@data\n1,2,3:4,5,6:run\n"),
    "Coffee_TRAIN.tsv": ("UCR", "1\t" + "\t".join(["-0.5", "1.2e-1"] * 20) + "\n"),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_a_text_format_that_would_pass_for_a_table_is_named(name):
    kind, text = OTHER_FORMATS[name]
    with pytest.raises(InputError, match=f"{name} is a .*{kind}"):
        read_table(Upload(name, text.encode()))


def test_a_table_of_blood_groups_is_no_conll_file():
    table = read_table(Upload("a.tsv", b"ann\tO\nbo\tO\ncy\tB-\ndi\tO\n"), header="absent")
    assert table.text("2").tolist() == ["O", "O", "B-", "O"]


def test_the_footer_of_a_printed_report_is_no_row():
    text = "id,text\n1,Fine\n2,End of report\nPage 1 of 1\n*** End of report ***\n"
    assert read_table(Upload("a.csv", text.encode())).text("text").tolist() == ["Fine", "End of report"]


@pytest.mark.parametrize("text", ["Crème brûlée, créée à Liège", "Informações — 5 µmol/L ±2°", "Señor Søren Müller"])
def test_western_text_needs_no_question(text):
    assert read_text(Upload("a.txt", text.encode("cp1252"))) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Καλή μέρα", "cp1253"),
        ("Był mały", "cp1250"),
        ("Velký řidič", "cp1250"),
        ("Işık", "cp1254"),
        ("你好", "gb18030"),
    ],
)
def test_text_in_another_code_page_is_asked_about_and_one_choice_is_right(text, encoding):
    with pytest.raises(Question) as caught:
        read_text(Upload("a.txt", text.encode(encoding)))
    assert encoding in caught.value.choices.values()
