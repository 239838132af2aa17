"""The CI gate: a repository's policy, what it has accepted, and the check that applies both."""
