name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yml
  plugin:
    needs: ci
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, os: linux, arch: amd64}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64}
          - {runner: macos-15-intel, os: darwin, arch: amd64}
          - {runner: macos-15, os: darwin, arch: arm64}
          - {runner: windows-latest, os: windows, arch: amd64}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      PLATFORM: ${{ matrix.os }}_${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the archive
        run: |
          cargo install --locked --path crates/cli --root staged
          cp LICENSE staged/bin
          mkdir dist
          (cd staged/bin && tar -czf "../../dist/kubectl-placement_$PLATFORM.tar.gz" -- *)
      - name: Build the controller
        if: matrix.os == 'linux'
        run: |
          make controller
          cp target/static/*/static/kubectl-placement "dist/controller_$PLATFORM"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PLATFORM }}
          path: dist
  publish:
    needs: plugin
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid | sed 's/.*[#@]//')"
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: oras-project/setup-oras@v1
      - uses: sigstore/cosign-installer@v3
      - name: Push
        env:
          TOKEN: ${{ github.token }}
        run: |
          oras login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          # Artifact Hub reads the file in Git, so the tagged commit must already name this image.
          make artifacthub IMAGE="$image"
          git diff --exit-code artifacthub-pkg.yml
          make push IMAGE="$image"
          echo "ARTIFACT=${image%:*}@$(oras resolve "$image")" >>"$GITHUB_ENV"
          controller="${image%:*}-controller:$GITHUB_REF_NAME"
          make --old-file controller push-controller IMAGE="$controller" \
            CONTROLLERS="amd64=dist/controller_linux_amd64 arm64=dist/controller_linux_arm64"
          echo "CONTROLLER_IMAGE=${controller%:*}@$(oras resolve "$controller")" >>"$GITHUB_ENV"
          cargo run --quiet --locked --package xtask -- krew "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist/*.tar.gz >dist/placement.yaml
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: sbom.spdx.json
          upload-release-assets: false
      - name: Sign, and attach the SBOM
        run: |
          cosign sign --yes "$ARTIFACT"
          cosign sign --yes --recursive "$CONTROLLER_IMAGE"
          for image in "$ARTIFACT" "$CONTROLLER_IMAGE"; do
            cosign attest --yes --type spdxjson --predicate sbom.spdx.json "$image"
          done
          (cd dist && sha256sum -- *.tar.gz placement.yaml >checksums.txt)
          cosign sign-blob --yes --bundle dist/checksums.txt.bundle dist/checksums.txt
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --generate-notes --notes "Module: \`$ARTIFACT\`. Controller: \`$CONTROLLER_IMAGE\`." \
            dist/*.tar.gz dist/placement.yaml dist/checksums.txt* \
            annotated-policy.wasm sbom.spdx.json target/artifacthub-pkg.yml settings.schema.json
