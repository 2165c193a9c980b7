"""Clinical risk."""
