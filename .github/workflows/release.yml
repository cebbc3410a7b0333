# Builds every platform and packs the npm packages. It publishes them only for a version tag, in a
# repository whose variable NPM_PUBLISH is "true": see docs/development/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    name: ${{ matrix.platform }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # The image's glibc (2.28) is the oldest that the package runs on. Node asks for the same.
          - { platform: linux-x64-gnu, runner: ubuntu-24.04, image: "almalinux:8" }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, image: "almalinux:8" }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, image: "node:26-alpine" }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm, image: "node:26-alpine" }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64-msvc, runner: windows-2025 }
          - { platform: win32-arm64-msvc, runner: windows-11-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - if: ${{ !matrix.image }}
        name: Build
        shell: bash
        run: sh .github/build.sh "${{ matrix.platform }}"
      - if: ${{ matrix.image }}
        name: Build in a container
        run: >-
          docker run --rm -v "$PWD:/src" -w /src -v "$(command -v node):/opt/glibc-node/node:ro"
          "${{ matrix.image }}" sh .github/build.sh "${{ matrix.platform }}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: native/
          if-no-files-found: error

  package:
    needs: [test, build]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - uses: actions/download-artifact@v5
        with:
          pattern: "{linux,darwin,win32}-*"
          path: prebuilt
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - name: Stage and pack
        run: |
          node scripts/stage.ts --prebuilt prebuilt > staged.txt
          mkdir packed
          while read -r dir; do npm pack --silent --pack-destination packed "$dir"; done < staged.txt > packed/order.txt
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: packed/

  publish:
    needs: package
    if: github.ref_type == 'tag' && vars.NPM_PUBLISH == 'true'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - name: Publish each package after those that it depends on
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          while read -r file; do npm publish --access public "./$file"; done < order.txt
