"""Elementwise operators, reductions and matrix products."""
