"""Which onnxruntime releases load a model, and how a conversion keeps it loading on the newest."""
