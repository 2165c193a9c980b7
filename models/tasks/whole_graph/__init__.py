"""Properties of molecules and other whole graphs: which nodes, edges and features decided them."""
