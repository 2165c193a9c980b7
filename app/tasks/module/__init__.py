"""A user's own module in the app."""
