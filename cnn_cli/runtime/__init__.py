"""A network and its weights, bound to a back end."""
