"""The bundled runtime's executor."""
