"""A chat model that answers from documents."""
