"""Sentence similarity's entry in the registry."""

from heedmap.models.family import BARE_ENCODER, BASELINE, MORE_MODELS, UNITS, Family, Field

SIMILARITY = Family(
    name="similarity",
    package=__package__,
    title="Sentence similarity",
    purpose="Which words make two texts alike?",
    page=MORE_MODELS,
    inputs=(
        Field(
            "text",
            "The text.",
            label="Text",
            example="How do I reset a forgotten password?",
            text=True,
            aliases=("sentence", "sentence1", "query"),
        ),
        Field(
            "text_pair",
            "The text to compare it with. With none, the first text's own vector is explained.",
            label="Second text",
            example="Steps to recover your login after losing the passcode.",
            text=True,
            aliases=("sentence2",),
        ),
        Field(
            "pooling",
            "How a text's tokens become one vector.",
            choices={"own": "The model's own", "mean": "Mean", "cls": "First token", "max": "Maximum"}
            | {"lasttoken": "Last token"},
            label="Pooling",
            expert=True,
        ),
        Field(
            "prompts",
            "Which of the model's prompts goes before the texts: one name, two with a comma between, or none.",
            label="Prompts",
            placeholder="The model's own",
            expert=True,
        ),
        UNITS,
        BASELINE,
    ),
    suggested=("sentence-transformers/all-MiniLM-L6-v2",),
    architectures={BARE_ENCODER: "AutoModel"},
)
