name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      publish:
        description: Publish the book to GitHub Pages
        type: boolean
        default: true

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface
          key: backbones-${{ hashFiles('cwlib/settings.py') }}
      # PyTorch's CPU build is gigabytes smaller, and the runner has no GPU.
      - run: make test PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu"
        env:
          CWLIB_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  publish:
    # Run the workflow by hand, or set the repository variable PUBLISH_BOOK to publish each push.
    if: inputs.publish || (github.event_name == 'push' && vars.PUBLISH_BOOK == 'true')
    needs: test
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
