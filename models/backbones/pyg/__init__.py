"""PyTorch Geometric networks, run on copies of a subgraph."""
