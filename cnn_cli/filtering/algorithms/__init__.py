"""The ways to slide a window over a strip, and the choice among them."""
