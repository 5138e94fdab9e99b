# Copy to .github/workflows/ropecheck.yml. The port, the cases and the contract come from
# ropecheck.toml or pyproject.toml. Record the baseline, and commit it:
#   ropecheck run --no-baseline --json ropecheck-baseline.json
name: ropecheck

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Where pip finds ropecheck: a path in this repository, or git+URL@COMMIT.
  ROPECHECK: ./third_party/ropecheck

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$ROPECHECK"
      # Build or install your port here.
      - name: Check one shard
        env:
          INDEX: ${{ matrix.shard }}
          COUNT: ${{ strategy.job-total }}
        # A shard that writes its run file has done its part: the verdict is the next job's.
        # A shard that ends in an error writes that error, and the next job then fails on it.
        run: |
          ropecheck run --shard "$INDEX/$COUNT" --no-baseline \
            --json "shards/$INDEX.json" || test -f "shards/$INDEX.json"
      - uses: actions/upload-artifact@v7
        with:
          name: ropecheck-shard-${{ matrix.shard }}
          path: shards/
          overwrite: true

  # Make this the required check. It runs even if a shard's job failed, and then fails too.
  verdict:
    needs: shard
    if: ${{ always() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$ROPECHECK"
      - uses: actions/download-artifact@v8
        with:
          pattern: ropecheck-shard-*
          path: shards
          merge-multiple: true
      - name: Merge the shards and compare with the baseline
        run: |
          ropecheck report shards/*.json --baseline ropecheck-baseline.json \
            --json report/run.json --junit report/junit.xml \
            --markdown report/summary.md --html report/report.html
      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ropecheck-report
          path: report/
          overwrite: true
