"""What a model is for: its targets, loss, output function and metrics."""
