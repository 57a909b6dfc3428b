"""The only package that talks to people."""
