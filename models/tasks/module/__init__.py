"""Any PyTorch module, opened from one example of its arguments."""
