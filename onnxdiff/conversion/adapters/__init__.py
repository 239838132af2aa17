"""One module per family of operators. The registry imports them all."""
