"""Word vectors: reading, training and exploring them."""
