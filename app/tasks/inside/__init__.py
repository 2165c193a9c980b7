"""Results about a network's own parts."""
