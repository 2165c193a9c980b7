"""How each task's result is laid out, for pages and reports alike."""
