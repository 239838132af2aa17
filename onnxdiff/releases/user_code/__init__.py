"""What a release breaks in the Python files of a user. Nothing here imports them, or onnx."""
