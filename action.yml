name: onnxdiff check
description: Fail on breaking changes to ONNX models and operator schemas.
branding:
  icon: git-pull-request
  color: blue

inputs:
  against:
    description: The revision to hold the models against. By default, the base of the pull request or push.
    default: ""
  fail-on:
    description: The least severity that fails, breaking, warning or info. By default, the configuration's.
    default: ""
  working-directory:
    description: Where the configuration is looked for.
    default: .
  python:
    description: The Python, 3.11 or newer, to install into. Its onnx is the one held against the snapshot.
    default: python

outputs:
  exit-code:
    description: 0 passed, 1 failed, 2 bad usage or input, 3 could not tell.
    value: ${{ steps.check.outputs.exit-code }}
  report:
    description: The path of the report in Markdown, fit for a pull request comment.
    value: ${{ steps.check.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install onnxdiff
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -P -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Check
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        AGAINST: ${{ inputs.against }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        report="$RUNNER_TEMP/onnxdiff-$RANDOM.md"
        code=0
        "$PYTHON" -P -m onnxdiff check --fetch --format github --markdown "$report" \
          ${AGAINST:+"--against=$AGAINST"} ${FAIL_ON:+"--fail-on=$FAIL_ON"} || code=$?
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ -f "$report" ]; then
          cat "$report" >> "$GITHUB_STEP_SUMMARY"
          echo "report=$report" >> "$GITHUB_OUTPUT"
        fi
        exit "$code"
