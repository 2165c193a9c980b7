"""Links in the app."""
