"""Small graphs that several adapters build."""
