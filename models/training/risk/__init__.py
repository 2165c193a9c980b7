"""Training and evaluating the observation RNN."""
