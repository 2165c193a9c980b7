"""Masked words in the app."""
