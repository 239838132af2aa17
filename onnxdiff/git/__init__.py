"""Models in git and Git LFS."""
