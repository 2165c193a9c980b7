"""SQuAD questions, each with its own passage hidden among passages from other articles."""

import random
from typing import Any

from benchmarks.harness import real_data
from heedmap.models.data.squad import read_squad

TEMPLATE_TOKENS = 60  # with the question
LEEWAY = 0.06


def among_distractors(tokenizer: Any, tokens: int, count: int) -> list[dict[str, Any]]:
    """Prompts of about `tokens`. `marked` is the document and the character at which the marked answer starts."""
    examples = read_squad(real_data("qa", "squad-dev-v1.1.json.xz"))
    chance = random.Random(tokens)
    chance.shuffle(examples)
    pool = list({example.passage: example for example in examples}.values())
    sizes = [len(ids) for ids in tokenizer([example.passage for example in pool])["input_ids"]]
    inputs: list[dict[str, Any]] = []
    for example, size in zip(pool, sizes, strict=True):
        documents, room = [], tokens - TEMPLATE_TOKENS - size
        for other in chance.sample(range(len(pool)), 60):
            if pool[other].title != example.title and sizes[other] <= room + LEEWAY * tokens:
                documents.append(pool[other].passage)
                room -= sizes[other]
        if documents and abs(room) <= LEEWAY * tokens:
            place = chance.randint(0, len(documents))
            documents.insert(place, example.passage)
            marked = [[place, answer.start] for answer in example.answers]
            truths = [answer.text for answer in example.answers]
            inputs.append({"question": example.question, "passage": documents, "truths": truths, "marked": marked})
        if len(inputs) == count:
            break
    return inputs
