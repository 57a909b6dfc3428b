"""A trained model, and the files that hold one."""
