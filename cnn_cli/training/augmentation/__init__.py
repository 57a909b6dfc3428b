"""Random changes to training pictures, and the test of which ones keep their labels."""
