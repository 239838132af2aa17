"""onnxruntime's own operators, each defined once in standard ones."""
