"""Users' graphs, from files or from PyG. The file readers import no torch."""
