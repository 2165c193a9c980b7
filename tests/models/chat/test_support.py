"""Whether the sources say it: the default model on cases that a reader can judge, and tiny ones for the rest."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import heedmap
from heedmap import InputError
from heedmap.attribution import progress
from heedmap.models.backbones.hugging_face import download
from heedmap.models.core.sources import downloads_allowed
from heedmap.models.tasks.chat import entailment
from heedmap.models.tasks.chat.support import DEFAULT_MODEL, Claim, Support, support_model, supports
from tests.cases.chat import chat_tokenizer, saved_chat, tiny_chat
from tests.conftest import missing

CPU = torch.device("cpu")
SHOP = "The Brindle shop is on Castle Street."
WARRANTY = "The warranty lasts 37 months."
HOW_LONG = "How long is the warranty?"
LINES = f"Product: Lumo router\nWarranty: 37 months\n{HOW_LONG}"
RECORD = '{"product": "Lumo router", "warranty_months": 37}'
ORDERS = '{"orders": [{"id": "A17", "status": "shipped", "total": 40}, {"id": "B22", "status": "open", "total": 95}]}'
TWO_ROUTERS = "The Lumo has two ports. Its warranty lasts two years. The Nova is red. Its warranty lasts five years."


def check(claim, *documents, model, cited=(), question=""):
    return supports([Claim(claim, cited)], documents, question=question, model=str(model), device=CPU)[0]


def saved_judge(folder, card=None, **shares):
    """A model that gives every pair these probabilities, under these labels."""
    tokenizer = chat_tokenizer(None)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(shares)), **sizes)
    network = transformers.BertForSequenceClassification(config).requires_grad_(False)
    network.classifier.weight.zero_()
    network.classifier.bias.copy_(torch.tensor([*shares.values()]).log())
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    if card:
        (folder / "README.md").write_text(f"---\nlanguage: {card}\n---\n")
    return folder


@pytest.fixture(scope="module")
def agreeing(tmp_path_factory):
    return saved_judge(tmp_path_factory.mktemp("agreeing"), contradiction=0.05, neutral=0.05, entailment=0.9)


@pytest.fixture
def pairs_run(monkeypatch):
    pairs, run = [], entailment.Entailment._run
    monkeypatch.setattr(entailment.Entailment, "_run", lambda judge, batch: pairs.extend(batch) or run(judge, batch))
    return pairs


@pytest.mark.parametrize(
    ("claim", "document", "question", "expected"),
    [
        ("You can extend it to five years at the Brindle shop.", SHOP, HOW_LONG, "unsupported"),
        (SHOP, SHOP, HOW_LONG, "supported"),
        ("The guarantee runs for a period of 37 months.", WARRANTY, HOW_LONG, "supported"),
        ("The warranty lasts 24 months.", WARRANTY, HOW_LONG, "contradicted"),
        ("The Brindle shop is not on Castle Street.", SHOP, "", "contradicted"),
        ("Paris is in France.", SHOP, "", "unsupported"),
        ("Unable to answer based on the given passages.", SHOP, "Where is the shop?", "unsupported"),
        ("It lasts 37 months.", LINES, LINES, "supported"),
        ("37 months.", RECORD, HOW_LONG, "supported"),
        ("37 months.", "Returns: 37 months\nWarranty: 12 months", HOW_LONG, "contradicted"),
        ("Order A17 has a total of 95.", ORDERS, "", "unsupported"),
        ("Order B22 has a total of 95.", ORDERS, "", "supported"),
        ("The Lumo has two ports and a two-year warranty.", TWO_ROUTERS, "", "supported"),
        ("The Lumo's warranty lasts five years.", TWO_ROUTERS, "", "contradicted"),
    ],
)
def test_the_default_model_agrees_with_a_reader(claim, document, question, expected):
    found = check(claim, document, question=question, model=DEFAULT_MODEL)

    if "downloaded" in found.not_checked:
        missing(f"needs a download: {found.not_checked}")
    assert (found.supported, found.contradicted) == (expected == "supported", expected == "contradicted")
    assert (found.support >= 0.5) == found.supported


def test_each_word_that_no_source_has_divides_the_odds(agreeing):
    copied = check(f"1. Based on the given passages, {SHOP}[1] (Passage 2)", SHOP, model=agreeing)
    invented = check("The Brindle shop sells green bicycles.", SHOP, model=agreeing)

    odds = 9 / 2.5**3
    assert (copied.support, copied.supported) == (pytest.approx(0.9), True)
    assert (invented.support, invented.supported) == (pytest.approx(odds / (1 + odds)), False)


def test_outputs_are_read_by_their_labels(tmp_path):
    two = check(SHOP, SHOP, model=saved_judge(tmp_path / "two", not_entailment=0.99, ENTAILMENT=0.01))
    three = check(SHOP, SHOP, model=saved_judge(tmp_path / "three", entailment=0.02, contradiction=0.95, neutral=0.03))

    assert (two.support, two.supported, two.contradicted) == (pytest.approx(0.01), False, False)
    assert (three.support, three.contradicted) == (pytest.approx(0.02), True)


def test_an_unrelated_premise_contradicts_nothing_whatever_the_model_says(tmp_path):
    denying = saved_judge(tmp_path, entailment=0.01, contradiction=0.99)

    found = check("The warranty lasts 24 months.", f"{SHOP} {WARRANTY}", model=denying)
    assert (found.contradicted, found.checked_against) == (True, [(0, len(SHOP) + 1, len(SHOP) + 1 + len(WARRANTY))])
    assert not check("A man plays the guitar in the street.", SHOP, model=denying).contradicted


def test_a_named_model_that_cannot_judge_is_an_error(tmp_path):
    unlabelled, chat = saved_judge(tmp_path / "a", LABEL_0=0.5, LABEL_1=0.5), saved_chat(tmp_path / "b")

    for model, cause in [(unlabelled, "one called entailment"), (chat, "not a classifier"), (tmp_path, "no model")]:
        with pytest.raises(InputError, match=cause):
            check(SHOP, SHOP, model=model)


def test_a_missing_default_model_checks_nothing_and_is_asked_for_once(monkeypatch):
    requests = []

    def unreachable(**request):
        requests.append(request)
        raise ConnectionError

    monkeypatch.setattr(download, "snapshot_download", unreachable)
    monkeypatch.setattr(entailment, "DEFAULT_MODEL", "nobody/absent")
    monkeypatch.setattr(entailment, "_download_failed", threading.Event())

    with downloads_allowed(False):
        found = [check(SHOP, SHOP, model="nobody/absent")]
    assert not requests
    found += [check(SHOP, SHOP, model="nobody/absent") for _ in range(3)]

    assert len(requests) == 1
    assert all(one.supported is None and "could not be downloaded" in one.not_checked for one in found)


def test_the_model_is_the_named_one_then_the_environments_then_the_default(monkeypatch):
    monkeypatch.setenv("HEEDMAP_SUPPORT_MODEL", "from/environment")
    assert [support_model(name) for name in ("mine", None, "None")] == ["mine", "from/environment", None]
    monkeypatch.delenv("HEEDMAP_SUPPORT_MODEL")
    assert support_model(None) == DEFAULT_MODEL


@pytest.mark.parametrize(
    "foreign",
    [
        "वारंटी 37 महीने की है।",
        "保修期为37个月。",
        "Die Garantie beträgt 37 Monate.",
        "La garantie dure 37 mois.",
        "La garantía dura 37 meses.",
    ],
)
def test_a_language_that_the_model_does_not_read_is_not_checked(agreeing, foreign):
    inputs = [(foreign, foreign), (foreign, WARRANTY), (WARRANTY, foreign), (WARRANTY, SHOP, foreign)]

    for found in (check(*texts, model=agreeing) for texts in inputs):
        assert (found.support, found.supported) == (None, None) and "language" in found.not_checked
    assert check(SHOP, SHOP, foreign, model=agreeing).supported


@pytest.mark.parametrize("text", ["37", "Kraków.", "José María García López", "Jean de la Fontaine", "ZFA04Y", RECORD])
def test_numbers_names_and_json_are_checked(agreeing, text):
    assert check(text, text, model=agreeing).supported


def test_a_models_card_says_which_languages_it_reads(tmp_path):
    model = saved_judge(tmp_path, card="[en, de]", entailment=0.9, neutral=0.1)

    assert check("Sie gilt für siebenunddreißig Monate.", WARRANTY, model=model).support == pytest.approx(0.9)
    assert check("La garantía dura 37 meses.", WARRANTY, model=model).supported is None


def test_nothing_is_truncated(agreeing, pairs_run):
    sentences = [f"The {animal} " + "is very, " * 25 + "old." for animal in ("dog", "horse", "mouse")]

    too_long = check(" and ".join([SHOP] * 20), SHOP, model=agreeing)
    assert too_long.supported is None and "too long" in too_long.not_checked and not pairs_run
    # Only two of the sentences fit in 512 bytes.
    assert len(check("The dog, horse and mouse are old.", *sentences, model=agreeing).checked_against) == 2


def test_no_source_supports_nothing_and_a_question_is_no_source(agreeing):
    assert check(SHOP, "", " ", model=agreeing) == Support(0.0, False)
    assert check(SHOP, "Is the Brindle shop on Castle Street?", model=agreeing) == Support(0.0, False)
    assert check("---", SHOP, model=agreeing).supported is None


def test_a_users_question_with_no_mark_is_no_source_and_a_bare_reply_is_not_checked(agreeing):
    messages = [{"role": "user", "content": "is parking at the shop free"}]
    model = heedmap.wrap(*tiny_chat())
    result = model.explain(messages=messages, output="Parking at the shop is free.", support=str(agreeing))
    assert result.context["sentences"][0]["supported"] is False
    _, reply = supports([Claim(SHOP), Claim("Yes, it does.")], [SHOP], model=agreeing, device=CPU)
    assert reply.supported is None


def test_a_cited_word_brings_its_sentence(agreeing, pairs_run):
    check("The guarantee of the shop is long.", SHOP, f"Dogs bark. {WARRANTY}", cited=[(1, 15, 23)], model=agreeing)

    assert {premise for premise, _ in pairs_run} == {SHOP, WARRANTY}


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_a_long_tool_result_costs_one_pair_and_then_none(agreeing, pairs_run, layout):
    flights = [{"flight": f"HAT{number}", "price": 7 * number + 5000} for number in range(3000)]
    result, claim = json.dumps(flights, **layout), "The price of flight HAT2024 is 19168."

    first, again = (check(claim, result, model=agreeing) for _ in range(2))

    [(_, start, end)] = first.checked_against
    assert json.loads(result[start:end].rstrip(",")) == flights[2024]
    assert first == again and len(pairs_run) == 1


def test_threads_share_one_model_and_each_hears_its_own_progress(tmp_path, monkeypatch):
    model, loads, load = saved_judge(tmp_path, entailment=0.8, neutral=0.2), [], entailment.load_from_hub
    monkeypatch.setattr(entailment, "load_from_hub", lambda *given: loads.append(given) or load(*given))

    def work(number):
        stages = []
        with progress.listening(lambda stage, *_: stages.append(stage)):
            return check(f"It has {number} ports.", f"It has {number} ports.", model=model).support, stages[-1]

    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(work, range(8)))

    assert len(loads) == 1
    assert all(math.isclose(support, 0.8, rel_tol=1e-5) and "sources say" in stage for support, stage in done)
