"""Showing by execution that a converted model computes what its source does."""
