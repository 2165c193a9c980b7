"""transformers-interpret's side of the question-answering benchmark. It runs in the peers' environment."""

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
from transformers_interpret import QuestionAnsweringExplainer

from benchmarks.harness import timed


def explain_each(model: str, inputs: list[dict[str, str]], threads: int) -> list[tuple[float, str]]:
    """Seconds and answer for each input, by the library's defaults."""
    torch.set_num_threads(threads)
    network = AutoModelForQuestionAnswering.from_pretrained(model)
    explainer = QuestionAnsweringExplainer(network, AutoTokenizer.from_pretrained(model))
    return [
        (timed(lambda one=one: explainer(one["question"], one["passage"]))[0], explainer.predicted_answer)
        for one in inputs
    ]
