"""Operators that move, select or cast elements."""
