"""Real questions that neither the bundled model nor DistilBERT was trained on."""

import random

from benchmarks.harness import real_data
from heedmap.models.data.squad import read_squad


def real_inputs(count: int) -> list[dict[str, str]]:
    """From SQuAD's development set, no two on the same passage."""
    examples = read_squad(real_data("qa", "squad-dev-v1.1.json.xz"))
    random.Random(0).shuffle(examples)
    distinct = {example.passage: example.question for example in examples}
    return [{"question": question, "passage": passage} for passage, question in distinct.items()][:count]
