name: onnxdiff check
description: Fail on breaking changes to ONNX models and operator schemas.
branding:
  icon: git-pull-request
  color: blue

inputs:
  against:
    description: The revision to check the models against. By default, the base of the pull request or push.
    default: ""
  fail-on:
    description: The least severity that fails, breaking, warning or info. By default, the configuration's.
    default: ""
  working-directory:
    description: Where the configuration is looked for.
    default: .
  python:
    description: The job's Python, 3.11 or newer. Its onnx is checked against the snapshot, and nothing is installed into it.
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
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        home="$RUNNER_TEMP/onnxdiff-$RANDOM$RANDOM"
        "$PYTHON" -I -m venv "$home"
        own="$home/bin/python"
        [ -e "$own" ] || own="$home/Scripts/python.exe"
        "$own" -I -m pip install --quiet --disable-pip-version-check \
          -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        # The job's packages come after its own, so that a run finds the job's onnxruntime or CuPy.
        packages=$("$own" -I -c 'import sysconfig; print(sysconfig.get_path("purelib"), end="")')
        "$PYTHON" -P -c 'import sys; print(*sys.path, sep="\n")' > "$packages/zz-job.pth"
        job=$("$PYTHON" -P -c '
        import importlib.util, sys
        has_onnx = getattr(importlib.util.find_spec("onnx"), "origin", None)
        print("onnx@" + sys.executable if has_onnx else "installed", end="")')
        echo "python=$own" >> "$GITHUB_OUTPUT"
        echo "schemas=$job" >> "$GITHUB_OUTPUT"
    - name: Check
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        SCHEMAS: ${{ steps.install.outputs.schemas }}
        AGAINST: ${{ inputs.against }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        report="$RUNNER_TEMP/onnxdiff-$RANDOM.md"
        code=0
        "$PYTHON" -I -m onnxdiff check --fetch "--schemas=$SCHEMAS" --format github --markdown "$report" \
          ${AGAINST:+"--against=$AGAINST"} ${FAIL_ON:+"--fail-on=$FAIL_ON"} || code=$?
        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        if [ -f "$report" ]; then
          cat "$report" >> "$GITHUB_STEP_SUMMARY"
          echo "report=$report" >> "$GITHUB_OUTPUT"
        fi
        exit "$code"
