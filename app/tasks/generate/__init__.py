"""Sequence generation."""
