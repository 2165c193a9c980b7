"""The peers' side of the question-answering benchmarks. It runs in their environment."""

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
from transformers_interpret import QuestionAnsweringExplainer

from benchmarks.harness import each_timed


def explain_each(model: str, inputs: list[dict[str, str]]) -> list[tuple[float, str]]:
    """Seconds and answer for each input, by the library's defaults."""
    network = AutoModelForQuestionAnswering.from_pretrained(model)
    explainer = QuestionAnsweringExplainer(network, AutoTokenizer.from_pretrained(model))

    def answer(question: str, passage: str) -> str:
        explainer(question, passage)
        return explainer.predicted_answer.replace(" ##", "")

    return each_timed(answer, inputs)


def bertviz_megabytes(model: str, question: str, passage: str) -> float:
    from bertviz import head_view

    tokenizer = AutoTokenizer.from_pretrained(model)
    encoded = tokenizer(question, passage, return_tensors="pt")
    with torch.no_grad():
        network = AutoModelForQuestionAnswering.from_pretrained(model, attn_implementation="eager")
        maps = network(**encoded, output_attentions=True).attentions
    return len(head_view(maps, encoded.tokens(), html_action="return").data.encode()) / 1e6
