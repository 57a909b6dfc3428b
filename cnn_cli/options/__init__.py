"""Options, declared once and read alike from a command line and from the API's keywords."""
