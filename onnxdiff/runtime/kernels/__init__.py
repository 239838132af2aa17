"""Kernels, one operator family to a module."""
