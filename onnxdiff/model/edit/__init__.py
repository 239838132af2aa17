"""Changing a graph, and cutting a model out of one."""
