"""Sentence similarity in the app."""
