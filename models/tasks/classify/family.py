"""Text classification's entry in the registry."""

from heedmap.models.family import AGAINST, BASELINE, LABEL, UNITS, Family, Field

EXAMPLE = "The first hour drags, but the ending is so warm and clever that I would gladly watch it again."
TEMPLATE = "This example is {}."  # as in transformers' zero-shot pipeline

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
        LABEL,
        AGAINST,
        Field(
            "candidate_labels",
            "For an entailment model: labels of your own to choose among, with commas between them.",
            label="Labels of your own",
            placeholder="sport, politics, travel",
        ),
        Field("hypothesis_template", "The sentence that states such a label, with {} in its place."),
        UNITS,
        BASELINE,
    ),
    suggested=(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "facebook/bart-large-mnli",
    ),
    architectures={"ForSequenceClassification": "AutoModelForSequenceClassification"},
)
