"""Image classification with Hugging Face models."""
