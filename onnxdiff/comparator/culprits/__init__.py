"""Blame by experiment: each change runs alone on the old values, and the likeliest are undone."""
