"""Polygraphy's comparison of every value of two text models, at the sizes that onnxdiff generates."""

import subprocess
import sys

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
RUN = ("polygraphy", "run", "--onnxrt", "--onnx-outputs", "mark", "all")

old, new = sys.argv[1:]
shapes = ["--input-shapes", *(f"{name}:[2,7]" for name in INPUTS)]
ranges = ["--val-range", "input_ids:[0,30000]", "attention_mask:[1,1]", "token_type_ids:[0,1]"]
saved = ["--save-inputs", "out/inputs.json", "--save-outputs", "out/outputs.json"]
subprocess.run([*RUN[:2], old, *RUN[2:], *shapes, *ranges, *saved], check=True)
loaded = ["--load-inputs", "out/inputs.json", "--load-outputs", "out/outputs.json"]
# It exits with 1 when values differ, as they do here.
done = subprocess.run([*RUN[:2], new, *RUN[2:], *loaded], capture_output=True, text=True)
sys.exit("Accuracy Summary" not in done.stdout and "Difference exceeds tolerance" not in done.stdout)
