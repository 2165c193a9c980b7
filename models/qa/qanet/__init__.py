"""QANet (Yu et al. 2018): the network, its word pieces and its attention maps."""
