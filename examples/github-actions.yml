# Save as .github/workflows/opconform.yml, and set the three variables under `env`.
name: opconform

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # Pin a commit: a later one may have more cases than the baseline knows.
  OPCONFORM: git+https://example.com/OWNER/opconform.git@COMMIT
  PLUGIN: kernels.py
  BASELINE: opconform-baseline.txt

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$OPCONFORM"
      - name: Run this shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: opconform run --plugin "$PLUGIN" --baseline "$BASELINE" --shard "$SHARD" --out run
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: run/run.jsonl
          overwrite: true

  # Make this the required check. It fails if a case fails, and if a shard is missing or unfinished.
  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$OPCONFORM"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge the shards
        run: opconform report shards/* --out report
      - name: Show the summary
        if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
