"""The converter: it takes each node of a model to a target."""
