"""Sequence generation's entry in the registry."""

from heedmap.models.family import BASELINE, ENCODER_DECODER, UNITS, Family, Field

SEQ2SEQ = Family(
    name="seq2seq",
    package=__package__,
    title="Sequence generation",
    purpose="Which input tokens produced each output token?",
    icon="translate",
    inputs=(
        Field("source", "The source sequence or prompt.", label="Source", text=True),
        Field(
            "output",
            "Explain this output instead of the model's own.",
            label="Explain another output",
            holds_truth=True,
        ),
        Field("space", "Whether a space goes before that output. By default, only where a word follows a word.", bool),
        Field("token", "Explain one output token alone: its text, or as an integer its place from 0."),
        Field("contrast", "Set that token against this one: text, or as an integer a token id."),
        Field(
            "score",
            "Which score is explained.",
            choices={"log_probability": "Log-probability", "probability": "Probability"},
            label="Score",
            expert=True,
        ),
        Field(
            "prefix",
            "Whether the earlier output gets values too.",
            choices={"attributed": "Attributed, like the source", "fixed": "Held fixed"},
            label="Earlier output",
            expert=True,
        ),
        BASELINE,
        UNITS,
        Field(
            "max_tokens",
            "The longest output.",
            int,
            bounds=(1, 512),
            label="Most tokens",
            placeholder="The model's",
            expert=True,
            link="tokens",
        ),
    ),
    bundled=("pronouncer", "bit-patterns"),
    suggested=("google-t5/t5-small", "google/flan-t5-small", "distilbert/distilgpt2"),
    architectures={
        "ForCausalLM": "AutoModelForCausalLM",
        "LMHeadModel": "AutoModelForCausalLM",
        ENCODER_DECODER: "AutoModelForSeq2SeqLM",
    },
    trainable=True,
)
