"""Word tagging in the app."""
