"""The sequence-to-sequence network and its vocabularies."""
