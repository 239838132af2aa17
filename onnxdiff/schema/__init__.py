"""Operator registries and the wheels that hold them: reading, storing, comparing and documenting."""
