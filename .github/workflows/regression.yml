# To gate your own methods, copy this with a study file and its baselines: see docs/regression.md.
name: regression

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  regression:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install
        run: pip install torch==2.13.0 .
      - name: Train and evaluate
        run: harness sweep regression/study.toml --out runs/candidate
      - name: Gate
        shell: bash # with pipefail, so that tee does not hide the verdict
        run: harness compare regression/baselines runs/candidate | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: regression-report
          path: |
            runs/candidate/report
            runs/candidate/logs
