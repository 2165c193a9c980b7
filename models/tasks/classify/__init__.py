"""Text classification with Hugging Face models."""
