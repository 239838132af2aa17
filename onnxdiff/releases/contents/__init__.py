"""What changed inside two onnx packages: their files, their Python API and their requirements."""
