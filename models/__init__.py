"""Networks, readers, training and tasks, one folder per model family."""
