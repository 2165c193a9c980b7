"""How any result is laid out, for pages and reports alike."""
