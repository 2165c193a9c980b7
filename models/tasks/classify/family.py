"""Text classification's entry in the registry."""

from heedmap.models.family import BASELINE, UNITS, Family, Field

EXAMPLE = "The first hour drags, but the ending is so warm and clever that I would gladly watch it again."

CLASSIFY = Family(
    name="classify",
    package=__package__,
    title="Text classification",
    purpose="Which words decided a text's label?",
    icon="sell",
    inputs=(
        Field("text", "The text.", label="Text", example=EXAMPLE, text=True, document=True, aliases=("sentence",)),
        Field(
            "text_pair",
            "A second text, for a model that reads pairs, such as a reranker.",
            label="Second text",
            placeholder="Only for a model that reads pairs",
            text=True,
        ),
        Field(
            "label",
            "Explain this class instead of the predicted one.",
            label="Label to explain",
            placeholder="The predicted one",
            choices_from="labels",
        ),
        UNITS,
        BASELINE,
    ),
    suggested=("distilbert/distilbert-base-uncased-finetuned-sst-2-english",),
    architectures={"ForSequenceClassification": "AutoModelForSequenceClassification"},
)
