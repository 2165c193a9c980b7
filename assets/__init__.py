"""Trained weights with their model cards, examples and the logo."""
