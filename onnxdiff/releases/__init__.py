"""onnx releases: their wheels, shipped snapshots and contents."""
