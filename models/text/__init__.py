"""Words, tokens and sentences as slices of the user's own text."""
