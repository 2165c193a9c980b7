"""Extractive question answering: QANet, Hugging Face models, and their training and evaluation."""
