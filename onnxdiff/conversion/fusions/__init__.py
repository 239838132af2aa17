"""Written-out patterns that an opset has one operator for."""
