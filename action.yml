name: Open Inference Protocol conformance
description: Tests a running v2 inference server over REST and gRPC. Needs Python 3.11 or newer.

inputs:
  http:
    description: The server's REST URL
    default: ""
  grpc:
    description: The server's gRPC HOST:PORT
    default: ""
  wait:
    description: Seconds to wait for the server to be ready
    default: "60"
  strict:
    description: Whether a failed SHOULD fails the step too
    default: "false"
  known-failures:
    description: A file of failures to tolerate
    default: ""
  args:
    description: More flags, quoted as for a shell
    default: ""

outputs:
  reports:
    description: The folder that holds report.json, junit.xml and report.md
    value: ${{ steps.test.outputs.reports }}

runs:
  using: composite
  steps:
    - name: Install the runner
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/kserve-v2"
        "$RUNNER_TEMP/kserve-v2/bin/pip" install --quiet "${GITHUB_ACTION_PATH%/}[conformance]"
    - name: Test the server
      id: test
      shell: bash
      # Inputs reach the script as variables, so that none is ever read as code.
      env:
        HTTP: ${{ inputs.http }}
        GRPC: ${{ inputs.grpc }}
        WAIT: ${{ inputs.wait }}
        STRICT: ${{ inputs.strict }}
        KNOWN_FAILURES: ${{ inputs.known-failures }}
        ARGS: ${{ inputs.args }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/conformance.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        flags=("--http=$HTTP" "--grpc=$GRPC" "--wait=$WAIT" "--known-failures=$KNOWN_FAILURES")
        flags+=("--json=$reports/report.json" "--junit=$reports/junit.xml" "--markdown=$reports/report.md")
        if [[ $STRICT == true ]]; then flags+=(--strict); fi
        status=0
        "$RUNNER_TEMP/kserve-v2/bin/python" -c '
        import os, shlex, sys
        from kserve_v2.cli import main
        sys.exit(main(["conformance", *sys.argv[1:], *shlex.split(os.environ["ARGS"])]))
        ' "${flags[@]}" || status=$?
        if [[ -f $reports/report.md ]]; then cat "$reports/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
