# This workflow has never run. docs/reference/platforms.md says what has.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.x"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      # Fixtures and snapshots are compared byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Install ripgrep, and allow the user namespaces that Ubuntu refuses
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update --quiet=2
          sudo apt-get install --quiet=2 --yes ripgrep
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install
        run: |
          python -m pip install uv
          uv venv --python "$(python -c 'import sys; print(sys.executable)')"
          uv pip install --group dev --editable '.[acp,temporal]'
      - name: Check the confinement
        run: uv run --no-sync mcp-workflows doctor
        env:
          MCP_WORKFLOWS_MODEL: mock
      - name: Test
        run: uv run --no-sync pytest --numprocesses auto --dist worksteal -rs
      - name: Slow tests
        run: uv run --no-sync pytest --numprocesses auto --dist worksteal -rs -m "slow or manual"
