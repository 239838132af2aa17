"""`compare --run`."""
