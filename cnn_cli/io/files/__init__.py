"""Finding, reading, fetching and safely writing files."""
