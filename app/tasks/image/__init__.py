"""Image classification in the app."""
