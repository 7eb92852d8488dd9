name: ckptcheck
description: Checks that a trainer survives being saved and resumed, and annotates the root causes.

inputs:
  trainer:
    description: The trainer file.
    required: true
  cases:
    description: Case files, folders or built-in families, one a line. By default, the built-in cases.
    default: ""
  arguments:
    description: Further flags of `ckptcheck run`, one a line, such as --jobs=2.
    default: ""
  report:
    description: The folder for report.json, junit.xml, summary.md and index.html.
    default: ckptcheck-report
  artifact:
    description: The name under which that folder is uploaded; empty for no upload.
    default: ckptcheck-report

runs:
  using: composite
  steps:
    - uses: actions/cache@v4
      with:
        path: ~/.cache/ccache
        key: ckptcheck-${{ runner.os }}-${{ runner.arch }}-${{ github.run_id }}
        restore-keys: ckptcheck-${{ runner.os }}-${{ runner.arch }}-
    - run: '"$GITHUB_ACTION_PATH/ci/action"'
      shell: bash
      env:
        INPUT_TRAINER: ${{ inputs.trainer }}
        INPUT_CASES: ${{ inputs.cases }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_REPORT: ${{ inputs.report }}
    - if: ${{ !cancelled() && inputs.artifact != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.report }}
