"""Patching and the lens on any task: their way into the network, and the form of their results."""
