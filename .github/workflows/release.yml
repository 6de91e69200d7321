name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: denoland/setup-deno@v2
        with:
          deno-version: v2.x
      - name: The tag names this version
        run: test "$GITHUB_REF_NAME" = "v$(jq -r .version deno.json)"
      - run: deno task package
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  install:
    name: Install on ${{ matrix.os }}
    needs: package
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: denoland/setup-deno@v2
        with:
          deno-version: v2.x
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: deno task test:package npm jsr

  publish:
    needs: [test, install]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      # Both registries trust this workflow's identity, and record it as provenance.
      id-token: write
    steps:
      - uses: denoland/setup-deno@v2
        with:
          deno-version: v2.x
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      # npm comes first: it refuses this workflow until a first version is there, and JSR should not get ahead.
      - name: Publish to npm, unless it has this version
        run: |
          if [ -z "$(npm view "gabbro@${GITHUB_REF_NAME#v}" version)" ]; then
            npm publish ./dist/gabbro-*.tgz --provenance --access public
          fi
      - run: deno publish
        working-directory: dist/jsr
