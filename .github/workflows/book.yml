# Builds the book on real scans, and publishes it with its notebooks.
# The build stops at any figure of scans whose terms do not allow showing them.
name: Book

on:
  push:
    branches: [main]
  workflow_dispatch:

concurrency: book

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install
        run: make setup
        env:
          UV_CONSTRAINT: .ci/constraints.txt
      - uses: actions/cache@v6
        with:
          path: ~/.cache/brainmri/data/figshare
          key: figshare-${{ hashFiles('brainmri_lib/data/**/figshare.py') }}
      # Figshare sometimes refuses scripts, and a class pack can stand in for it.
      - name: Fetch the class pack
        if: vars.CLASS_PACK_URL != ''
        env:
          PACK: ${{ vars.CLASS_PACK_URL }}
        run: .venv/bin/brainmri fetch pack --from "$PACK"
      - name: Build
        run: make book DATA=real REPOSITORY="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Open every page
        run: make check-book
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - uses: actions/upload-artifact@v7
        with:
          name: notebooks
          path: _build/html/_sources/**/*.ipynb

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5

  # Colab opens a notebook only from a branch. This one holds nothing else.
  push-notebooks:
    needs: deploy
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: notebooks
          path: notebooks
      - run: pipx run ghp-import --no-history --push --branch colab-notebooks notebooks
