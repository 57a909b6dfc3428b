"""What people see: tables, progress and reports, for the commands and the Python API alike."""
