"""Hugging Face models, for every task."""
