"""Pictures made into a model's input."""
