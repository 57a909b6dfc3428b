"""A network as a graph of ops, and passes over it. Standard library only."""
