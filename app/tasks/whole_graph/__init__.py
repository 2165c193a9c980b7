"""Molecules and whole graphs in the app."""
