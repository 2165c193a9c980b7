"""Link predictors: which edges, nodes and features decided whether two nodes are joined."""
