"""Comparing weights."""
