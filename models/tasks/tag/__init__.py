"""Token classification, such as named entities, with Hugging Face models."""
