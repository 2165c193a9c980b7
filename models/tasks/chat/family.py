"""Chat models' entry in the registry. They load as sequence generation does, and have this as a second task."""

from heedmap.models.family import Family, Field, titled

UNITS = ("sentences", "documents", "messages", "words")
SIZES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "272 MB",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "727 MB",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "3.4 GB",
}

CHAT = Family(
    name="chat",
    package=__package__,
    title="Chat with documents",
    purpose="Which part of the documents did the answer come from?",
    page="qa",
    inputs=(
        Field("question", "The question.", label="Question", text=True, aliases=("query", "userinput")),
        Field(
            "passage",
            "The document to answer from, or several.",
            list,
            label="Documents",
            text=True,
            document=True,
            aliases=("context", "contexts", "passages", "documents", "retrievedcontexts"),
        ),
        Field("system", "The system message.", label="System message", placeholder="The model's own", text=True),
        Field("messages", "A whole conversation instead, as JSON: a list of roles with their content.", document=True),
        Field(
            "output",
            "Explain this answer instead of the model's own.",
            label="Answer to explain",
            placeholder="The model's own",
            text=True,
            aliases=("answer", "response"),
        ),
        Field("span", "Explain these characters of the answer, as [start, end], instead of each sentence.", list),
        Field("units", "What gets a value.", choices=titled(*UNITS), label="Sources", expert=True),
        Field(
            "max_tokens",
            "The longest answer.",
            int,
            bounds=(1, 4096),
            label="Most tokens",
            placeholder="256",
            expert=True,
            link="tokens",
        ),
        Field("attention", "Also keep each head's attention, pooled by unit.", bool),
    ),
    suggested=tuple(SIZES),
    download_sizes=SIZES,
    second_task_of="seq2seq",
    recognised_by=(("question", "passage"), ("messages",)),
)
