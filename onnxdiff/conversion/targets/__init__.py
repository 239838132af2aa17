"""What a model is converted for."""
