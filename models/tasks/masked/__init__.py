"""The word behind a mask, with Hugging Face masked language models."""
