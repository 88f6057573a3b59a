# Keeps asv's results on the branch asv-results, and publishes them with the manual on Pages.
name: History
on:
  push:
    branches: [main]
concurrency: history
permissions:
  contents: write
  pages: write
  id-token: write
jobs:
  record:
    runs-on: ubuntu-latest
    environment: github-pages
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -e ".[bench,docs]"
      - run: .ci/history
      - run: git push origin asv-results
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - uses: actions/deploy-pages@v4
