# No file filter: a model's external data may have any name, and pre-commit passes no deleted files.
- id: onnxdiff
  name: onnxdiff
  description: Fails on breaking changes to ONNX models. It leaves schemas out, as it has an onnx of its own.
  entry: onnxdiff check --no-schemas
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
- id: onnxdiff-system
  name: onnxdiff
  description: Checks models and schemas with the onnxdiff and the onnx of the active environment.
  entry: onnxdiff check
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
