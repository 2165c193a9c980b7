"""Plain modules, which know nothing of attribution."""
