"""Several workers on one job: threads that each drive a GPU, or MPI's processes."""
