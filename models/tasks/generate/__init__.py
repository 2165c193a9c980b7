"""Sequence generation: our own transformer, and Hugging Face encoder-decoders and language models."""
