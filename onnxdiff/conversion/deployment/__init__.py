"""Making a model work on a runtime, by asking that runtime."""
