name: Models

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  onnxdiff:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Install your own requirements here, so that their onnx is the one checked against the snapshot.
      - id: gate
        uses: OWNER/onnxdiff@REF
        with:
          fail-on: breaking
      - if: failure() && steps.gate.outputs.exit-code == '1'
        uses: actions/upload-artifact@v4
        with:
          name: onnxdiff-report
          path: ${{ steps.gate.outputs.report }}
