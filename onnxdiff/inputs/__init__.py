"""The samples that models run on, given or generated."""
