"""What runs in the worker process, under the runtime's own interpreter.

It needs only Python 3.8, NumPy and that runtime. So it imports nothing else of onnxdiff, and its own
modules by relative names.
"""
