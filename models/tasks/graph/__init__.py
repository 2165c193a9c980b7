"""Graph attention networks: which neighbours, edges and features decided a node's class."""
