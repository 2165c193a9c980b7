"""Experiments that really remove units: one cache, one search, and the challenge that gives the verdict."""
