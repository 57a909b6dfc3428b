"""The command line: it reads arguments, runs a workflow and sets the exit status."""
