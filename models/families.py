"""The model families and the bundled models.

A family's module has `from_checkpoint(checkpoint, name)` if Heedmap trains such models, and
`from_hub(network, tokenizer, name)` if it takes them from Hugging Face. Both return its task.
"""

FOLDERS = {"qa": "qa", "seq2seq": "generate", "graph": "graph", "risk": "risk", "classify": "classify"}
FAMILIES = {task: f"heedmap.models.tasks.{folder}.loading" for task, folder in FOLDERS.items()}

# Name -> task. Each page opens on its task's first.
BUNDLED = {
    "qanet": "qa",
    "pronouncer": "seq2seq",
    "bit-patterns": "seq2seq",
    "gat-motifs": "graph",
    "gat-cora": "graph",
    "icu-risk": "risk",
    "icu-risk-attention": "risk",
}

# Hugging Face models that the tests cover, offered in the pickers.
SUGGESTED = {
    "qa": ("distilbert/distilbert-base-cased-distilled-squad",),
    "seq2seq": ("google-t5/t5-small", "google/flan-t5-small", "distilbert/distilgpt2"),
    "classify": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english",),
}
