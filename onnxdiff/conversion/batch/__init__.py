"""Converting model files, one or many."""
