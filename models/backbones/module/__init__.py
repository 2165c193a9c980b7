"""Running any PyTorch module as it is, with its attention and its embeddings caught on the way."""
