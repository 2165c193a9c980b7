"""One folder for each family of models: how its input is encoded, and what is read from its output."""
