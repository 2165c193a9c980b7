"""Training the sequence-to-sequence network."""
