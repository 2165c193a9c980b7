"""From uploaded documents to a clicked citation, a deletion and a report that opens offline."""

import json

from playwright.sync_api import expect

import heedmap
from tests.browser.driver import choose, download, go_to, open_offline, pick_first, press, settle, type_in, upload
from tests.cases.chat import ANSWER, DOCUMENTS, QUESTION, saved_chat, tiny_chat

LONG = "\n\n\n\n".join(["Bees hum."] * 5)  # so that the documents scroll


def write(page, label, text):
    page.get_by_role("textbox", name=label, exact=True).fill(text)
    page.keyboard.press("Control+Enter")


def test_a_click_on_a_sentence_shows_its_source(app, page, browser, tmp_path):
    folder, documents = saved_chat(tmp_path / "tiny"), [LONG, "<b>x</b> barks.", DOCUMENTS[0]]
    answer = "Hi. Ada."  # for this random model, only the second sentence has a source
    expected = heedmap.load(folder).explain(question=QUESTION, passage=documents, output=answer)

    page.goto(f"{app}/qa")
    choose(page, "Model", "Another model…")
    type_in(page, "Hugging Face id or folder", str(folder))
    expect(page.locator("h1")).to_have_text("Chat")
    expect(page.locator(".hm-claim")).to_have_count(3)  # the example's
    settle(page)
    page.get_by_text("Expert settings").click()
    page.get_by_role("spinbutton", name="Most tokens").fill("2")
    page.keyboard.press("Enter")
    settle(page)
    files = [
        {"name": f"{at}.txt", "mimeType": "text/plain", "buffer": text.encode()} for at, text in enumerate(documents)
    ]
    page.get_by_test_id("stFileUploader").locator("input[multiple]").set_input_files(files)
    expect(page.get_by_text("in this order: 0.txt, 1.txt, 2.txt")).to_be_visible()
    type_in(page, "Question", QUESTION)
    expect(page.locator(".hm-documents .hm-text").last).to_contain_text("Ada built it.")
    write(page, "Answer to explain", answer)
    expect(page.locator(".hm-claim")).to_have_count(2)
    expect(page.locator(".hm-unsourced")).to_have_count(1)
    expect(page.get_by_text("Not from the documents:")).to_be_visible()
    settle(page)

    page.locator(".hm-claim").last.click()
    source = page.locator(f'.hm-documents[data-shows="1"] [data-unit="{heedmap.citations(expected, 1)[0]}"]')
    expect(source).to_be_in_viewport()
    expect(source).to_have_attribute("title", f"{expected.values[heedmap.citations(expected, 1)[0], 1]:+.3g}")
    report = open_offline(browser, download(page, "Report (HTML)", tmp_path))
    expect(report.locator(".hm-documents .hm-text").nth(1)).to_contain_text("<b>x</b>")
    expect(report.get_by_role("heading", name="Citations")).to_be_visible()

    press(page, "Attention")
    expect(page.get_by_text("The mean attention of all heads")).to_be_visible()
    press(page, "What if")
    pick_first(page, page.get_by_test_id("stMultiSelect").locator("input"), "no. ")
    expect(page.get_by_text("The model now gives")).to_be_visible()
    expect(page.get_by_text("what it gives by itself without this change")).to_be_visible()
    expect(page.locator(".hm-mark.hm-struck")).to_have_count(1)


def test_a_turn_of_one_conversation_in_a_log_is_drawn_as_a_transcript(app, page, tmp_path):
    folder = saved_chat(tmp_path / "tiny")
    said = [("user", "Refund A7."), ("assistant", "Which?"), ("user", "That <b>one</b>.")]
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "pay", "arguments": '{"id": "A7"}'}}]}
    messages = [*({"role": role, "content": text} for role, text in said), call]
    tools = [{"type": "function", "function": {"name": "pay", "description": "Pay."}}]
    rows = [{"conversations": [{"from": "human", "value": "Hi."}, {"from": "gpt", "value": "Yes?"}]}]
    rows.append({"messages": messages, "tools": tools})

    page.goto(f"{app}/chat?chat_input=Conversation")
    upload(page, "log.jsonl", "\n".join(map(json.dumps, rows)))
    choose(page, "Which of the 2 conversations", "2. Refund A7.")
    expect(page.get_by_role("combobox", name="Turn to explain")).to_have_value("2. Calls pay.")
    choose(page, "Model", "Another model…")
    type_in(page, "Hugging Face id or folder", str(folder))
    choose(page, "Your answer", "Leave the tools out")
    expect(page.locator(".hm-turn .hm-text")).to_contain_text([text for _, text in said])
    settle(page)
    page.locator(".hm-argument .hm-claim").click()
    expect(page.locator(".hm-statement")).to_contain_text("This value is in the texts")

    choose(page, "Turn to explain", "1. Which?")
    expect(page.locator(".hm-turn")).to_have_count(1)
    go_to(page, "Workspace")
    page.go_back()
    expect(page.locator(".hm-claim")).to_contain_text("Which?")


def test_the_filter_shows_one_status_and_outlasts_a_click(app, page, tmp_path):
    result = heedmap.wrap(*tiny_chat()).explain(question=QUESTION, passage=DOCUMENTS, output=ANSWER).to_dict()
    for sentence, supported in zip(result["context"]["sentences"], (True, False), strict=True):
        sentence["supported"] = supported
    page.goto(f"{app}/saved")
    upload(page, "why.json", json.dumps(result))
    settle(page)
    for place, shown in ((".hm-reply", ".hm-claim"), (".hm-filtered:has(table)", "tr[data-status=supported]")):
        page.locator(place).get_by_role("radio", name="unsupported").check()
        expect(page.locator(shown).first).to_be_hidden()
    page.locator(".hm-claim").last.click()
    expect(page.locator(".hm-documents")).to_have_attribute("data-shows", "1")
    expect(page.locator(".hm-claim").last).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".hm-claim").first).to_be_hidden()


def test_a_link_to_a_chat_model_under_question_answering_still_lands(app, page, hub_model):
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    page.goto(f"{app}/qa?qa_model=SmolLM2-135M-Instruct+(272+MB)&chat_example=A+planted+instruction&chat_tokens=1")
    expect(page.locator("h1")).to_have_text("Chat")
    expect(page.get_by_role("textbox", name="Question")).to_have_value("How do I reset my Lumo router?")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("SmolLM2-135M-Instruct (272 MB)")
