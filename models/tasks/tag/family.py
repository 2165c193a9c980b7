"""Token classification's entry in the registry."""

from heedmap.models.family import AGAINST, BASELINE, LABEL, MORE_MODELS, UNITS, Family, Field

EXAMPLE = "After the match, Washington told reporters that she would fly back to Jordan with the Red Cross."

TAG = Family(
    name="tag",
    package=__package__,
    title="Word tagging",
    purpose="Which words decided one word's tag?",
    page=MORE_MODELS,
    inputs=(
        Field("text", "The text.", label="Text", example=EXAMPLE, text=True, document=True, aliases=("sentence",)),
        Field(
            "word",
            "The word whose tag is explained: its text, or its number among the words, from 0.",
            label="Word to explain",
            placeholder="The first tagged",
        ),
        LABEL,
        AGAINST,
        UNITS,
        BASELINE,
    ),
    suggested=("dslim/bert-base-NER",),
    architectures={"ForTokenClassification": "AutoModelForTokenClassification"},
)
