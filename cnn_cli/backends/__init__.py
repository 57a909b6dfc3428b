"""How each primitive is computed."""
