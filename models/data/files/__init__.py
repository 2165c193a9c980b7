"""Reading users' files within stated limits."""
