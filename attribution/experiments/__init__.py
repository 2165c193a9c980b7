"""Questions asked of a problem beyond one attribution: comparisons, brief evidence, heads."""
