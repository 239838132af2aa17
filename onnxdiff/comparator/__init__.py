"""Running two models in step, and judging whether their values agree."""
