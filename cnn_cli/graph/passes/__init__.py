"""What every back end works out from a graph before it runs one."""
