"""ContextCite and Captum on an answer that Heedmap has explained. It runs in the peers' environment.

Both get Heedmap's prompt and sentences, so that all three rank the same sources for the same tokens.
"""

from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.harness import timed

TEMPLATE = "Context: {context}\n\nQuestion: {query}"


def attributed(tool: str, model: str, case: dict[str, Any]) -> tuple[float, list[float]]:
    """Seconds, and a value for each of the case's `sentences`, each of which starts with the space before it."""
    torch.set_num_threads(1)
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
    with torch.no_grad():
        network(torch.arange(32)[None])  # warms up
    prepare = {"ContextCite": _context_cite, "Captum": _captum}[tool]
    seconds, values = timed(prepare(network, AutoTokenizer.from_pretrained(model), case))
    return seconds, [float(value) for value in values]


def _context_cite(network: Any, tokenizer: Any, case: dict[str, Any]) -> Any:
    """Its defaults: 64 random deletions and a lasso."""
    with mock.patch("nltk.download"):  # it would fetch a sentence splitter, which is not used here
        from context_cite import ContextCiter
        from context_cite.context_partitioner import BaseContextPartitioner
    sentences = case["sentences"]

    class Sentences(BaseContextPartitioner):
        num_sources = len(sentences)

        def split_context(self) -> None:
            pass

        def get_source(self, index: int) -> str:
            return sentences[index].strip()

        def get_context(self, mask: Any = None) -> str:
            return "".join(sentences if mask is None else np.array(sentences)[mask]).strip()

    context, greedy = "".join(sentences), {"max_new_tokens": case["max_tokens"], "do_sample": False}
    settings = {"generate_kwargs": greedy, "prompt_template": TEMPLATE, "partitioner": Sentences(context)}
    citer = ContextCiter(network, tokenizer, context, case["question"], **settings)
    assert citer.response.startswith(case["answer"]), "ContextCite wrote another answer"
    return partial(citer.get_attributions, 0, len(case["answer"]), verbose=False)


def _captum(network: Any, tokenizer: Any, case: dict[str, Any]) -> Any:
    """Each sentence left out in turn, with the answer read in one pass, which is its faster setting."""
    from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput

    def prompt(*sentences: str) -> str:
        content = TEMPLATE.format(context="".join(sentences).strip(), query=case["question"])
        messages = [{"role": "user", "content": content}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    attribution = LLMAttribution(FeatureAblation(network), tokenizer)
    answer = torch.tensor(tokenizer.encode(case["answer"], add_special_tokens=False))
    text = TextTemplateInput(prompt, case["sentences"])
    return lambda: attribution.attribute(text, target=answer, forward_in_tokens=False).seq_attr
