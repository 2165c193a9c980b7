"""Risk over time: an LSTM that takes one step per observation."""
