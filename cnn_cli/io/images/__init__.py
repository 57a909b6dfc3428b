"""Picture files, decoded and encoded a strip at a time."""
