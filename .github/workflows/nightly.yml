name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      runner:
        description: Runner label. Leave empty for the NANBENCH_GPU_RUNNER variable.
        type: string
      cpu_only:
        description: Run without a GPU
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  nightly:
    name: ${{ matrix.stack }} libraries
    runs-on: ${{ inputs.runner || vars.NANBENCH_GPU_RUNNER || 'gpu' }}
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        # Upgrades change these failures, so the second lane runs the newest torch and ray.
        stack: [pinned, latest]
    env:
      STACK: ${{ matrix.stack }}
      DEVICE: ${{ inputs.cpu_only && 'cpu' || 'all' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make install
      - name: Run every scenario and compare with the reference
        # Less than the job's limit, so that a slow night still uploads what it has.
        timeout-minutes: 310
        run: make nightly OUT=reports/nightly
      - name: CUDA tests
        if: ${{ !cancelled() && !inputs.cpu_only }}
        timeout-minutes: 20
        run: make test-all ARGS="-m cuda"
      - name: Job summary
        if: always()
        run: |
          if [ -f reports/nightly/summary.md ]; then
            cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
          else
            echo "The run did not finish. Its log says why." >> "$GITHUB_STEP_SUMMARY"
            if [ -f reports/nightly/results.json ]; then .venv*/bin/nanbench report reports/nightly; fi
          fi
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: nanbench-${{ matrix.stack }}
          path: reports/nightly
          if-no-files-found: warn

  tests:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: every test
            make: test-all
          - name: every known answer, recorded afresh
            make: test-all ARGS="tests/diagnose/test_known_answers.py --afresh all"
          - name: two ranks under FSDP and DeepSpeed
            make: test-deepspeed
          - name: diagnose, on the newest torch
            make: test-all STACK=latest ARGS="tests/diagnose tests/probe --afresh cases,causes"
          - name: diagnose, on Python 3.10 and torch 2.3
            python: "3.10"
            make: test-oldest
          # Ubuntu 24.04 has this one, in which reading a frame's variables can change them.
          - name: diagnose, on Python 3.12.3
            python: "3.12.3"
            make: test-python
          - name: diagnose, on the newest Python
            python: "3.x"
            make: test-python
          - name: diagnose, in the CUDA-like mode
            make: test-all ARGS="--cuda-like foreach tests/diagnose/test_known_answers.py --afresh cases,causes"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        id: scripts
        if: matrix.python
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make ${{ matrix.make }}
        env:
          OLDEST_PYTHON: ${{ steps.scripts.outputs.python-path }}
          OTHER_PYTHON: ${{ steps.scripts.outputs.python-path }}
