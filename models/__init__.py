"""Networks, the files that they read, their training, and the tasks that make them explainable."""
