name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      runner:
        description: Runner label. Leave empty for the NANBENCH_GPU_RUNNER variable, or with none, for a hosted CPU.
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
    name: ${{ matrix.stack }} libraries, part ${{ matrix.part }}
    runs-on: ${{ inputs.runner || (!inputs.cpu_only && vars.NANBENCH_GPU_RUNNER) || 'ubuntu-latest' }}
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        # Upgrades change these failures, so the second lane runs the newest torch and ray.
        stack: [pinned, latest]
        # Each part has a quarter of the scenarios, which keeps it far from the time limit.
        part: [1, 2, 3, 4]
    env:
      STACK: ${{ matrix.stack }}
      DEVICE: ${{ !inputs.cpu_only && (inputs.runner || vars.NANBENCH_GPU_RUNNER) && 'all' || 'cpu' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Choose torch's CPU build
        if: env.DEVICE == 'cpu'
        run: pip install uv && echo TORCH_BUILD=cpu >> "$GITHUB_ENV"
      - run: make install
      - name: Run this part's scenarios and compare with the reference
        # Less than the job's limit, so that a slow night still uploads what it has.
        timeout-minutes: 310
        # Other seeds each night, so that the history gains evidence from each.
        run: make nightly PART=${{ matrix.part }}/4 OUT=reports/nightly ARGS="--first-seed $((100 * GITHUB_RUN_NUMBER))"
      - name: CUDA tests
        if: ${{ !cancelled() && env.DEVICE != 'cpu' && matrix.part == 1 }}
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
          name: nanbench-${{ matrix.stack }}-${{ matrix.part }}
          path: reports/nightly
          if-no-files-found: warn

  history:
    needs: nightly
    if: ${{ !cancelled() && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --system --torch-backend cpu --constraint constraints.txt .
      - uses: actions/download-artifact@v7
        with:
          pattern: nanbench-*-[0-9]
          path: parts
      - name: Join each lane's parts into one report
        run: |
          shopt -s nullglob
          for lane in pinned latest; do
            runs=(parts/nanbench-"$lane"-*/results.json)
            if [ "${#runs[@]}" -gt 0 ]; then nanbench report "${runs[@]%/*}" --out "tonight/$lane"; fi
          done
      - name: Add tonight to the history
        run: .ci/keep-history "https://x-access-token:$TOKEN@${GITHUB_SERVER_URL#https://}/$GITHUB_REPOSITORY" tonight/*
        env:
          TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v7
        with:
          name: nanbench-reports-and-history
          path: tonight

  tests:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: every test
            make: pins test-all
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
      - run: pip install uv
      - run: make ${{ matrix.make }}
        env:
          TORCH_BUILD: cpu
          OLDEST_PYTHON: ${{ steps.scripts.outputs.python-path }}
          OTHER_PYTHON: ${{ steps.scripts.outputs.python-path }}
