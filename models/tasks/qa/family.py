"""Question answering's entry in the registry."""

from heedmap.models.family import BASELINE, UNITS, Family, Field

QA = Family(
    name="qa",
    package=__package__,
    title="Question answering",
    purpose="Which words of a passage led to the answer?",
    icon="quiz",
    inputs=(
        Field("question", "The question.", label="Question", text=True, required=True),
        Field(
            "passage",
            "The text to answer from.",
            label="Passage",
            text=True,
            required=True,
            document=True,
            aliases=("context",),
        ),
        Field("answer", "Explain this span instead of the best one.", label="Explain another answer", holds_truth=True),
        Field(
            "score",
            "Which score is explained. A raw logit ignores the rival answers.",
            choices={
                "log_odds": "Log-odds",
                "span_logit": "Start and end logits",
                "log_probability": "Log-probability",
            },
            label="Score",
            expert=True,
        ),
        UNITS,
        BASELINE,
        Field("abstain", "Whether the model may give no answer.", bool),
    ),
    bundled=("qanet",),
    suggested=("distilbert/distilbert-base-cased-distilled-squad",),
    architectures=dict.fromkeys(
        ("ForQuestionAnswering", "ForQuestionAnsweringSimple"), "AutoModelForQuestionAnswering"
    ),
    trainable=True,
)
