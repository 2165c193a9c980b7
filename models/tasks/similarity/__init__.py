"""Sentence similarity, and the vector of one text, with Hugging Face encoders that have no head."""
