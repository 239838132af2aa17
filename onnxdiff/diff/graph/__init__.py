"""Matching two graphs, and what differs between them."""
