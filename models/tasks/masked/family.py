"""Masked language models' entry in the registry."""

from heedmap.models.family import BASELINE, MORE_MODELS, UNITS, Family, Field

MASKED = Family(
    name="masked",
    package=__package__,
    title="Masked word",
    purpose="Why this word in the gap, and not that one?",
    page=MORE_MODELS,
    inputs=(
        Field(
            "text",
            "A text with [MASK] in place of a word. With no mask, the text's own vector is explained.",
            label="Text",
            example="The keys to the old cabinet [MASK] on the kitchen table.",
            text=True,
            aliases=("sentence",),
        ),
        Field(
            "label", "Explain this word instead of the likeliest.", label="Word to explain", placeholder="The likeliest"
        ),
        Field("against", "Explain why that word and not this one.", label="Rather than", placeholder="All the others"),
        Field(
            "mask",
            "Of several masks, the one to explain, counted from 0.",
            int,
            bounds=(0, 511),
            label="Mask to explain",
            placeholder="0, the first",
            expert=True,
        ),
        UNITS,
        BASELINE,
    ),
    suggested=("google-bert/bert-base-uncased",),
    architectures={"ForMaskedLM": "AutoModelForMaskedLM"},
)
