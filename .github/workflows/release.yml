name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yml
  publish:
    needs: ci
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
      - uses: oras-project/setup-oras@v1
      - uses: sigstore/cosign-installer@v3
      - name: Push
        env:
          TOKEN: ${{ github.token }}
        run: |
          oras login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          # Artifact Hub reads the file in Git, so the tagged commit must name this image already.
          make artifacthub IMAGE="$image"
          git diff --exit-code artifacthub-pkg.yml
          make push IMAGE="$image"
          echo "ARTIFACT=${image%:*}@$(oras resolve "$image")" >>"$GITHUB_ENV"
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: sbom.spdx.json
          upload-release-assets: false
      - name: Sign, and attach the SBOM
        run: |
          cosign sign --yes "$ARTIFACT"
          cosign attest --yes --type spdxjson --predicate sbom.spdx.json "$ARTIFACT"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --generate-notes --notes "Module: \`$ARTIFACT\`" \
            annotated-policy.wasm sbom.spdx.json target/artifacthub-pkg.yml settings.schema.json
