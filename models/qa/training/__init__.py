"""Training QANet."""
