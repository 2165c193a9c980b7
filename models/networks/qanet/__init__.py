"""QANet (Yu et al. 2018): the network and its word pieces."""
