"""The docs' Python examples run, page by page, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("assets/*/README.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        for model in re.findall(
            r'"((?:HuggingFaceTB|distilbert|google-t5|openai-community|sentence-transformers)/[\w.-]+)"', example
        ):
            request.getfixturevalue("hub_model")(model)
        exec(example, names)
    assert names["result"].values.any()


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"]\((?!http|#)([^)#]+)", page.read_text("utf-8"))]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
