"""Running models on the same inputs, and judging whether their values agree."""
