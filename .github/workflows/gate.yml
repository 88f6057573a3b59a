name: Speed gate
on: pull_request
permissions:
  contents: read
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge, whose first parent is the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -e ".[bench]"
      - run: python -m benchmarks.compare HEAD^ HEAD --summary "$GITHUB_STEP_SUMMARY"
