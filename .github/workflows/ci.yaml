name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: ln -s "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: .ci/run

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - name: Build and push the images and the chart
        env:
          # The repository's variable, as <host>/<path>, and the secret to push there.
          REGISTRY: ${{ vars.REGISTRY }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          export TAG=${GITHUB_REF_NAME#v}
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$PASSWORD"
          for image in $(scripts/images images); do
            docker load --input "$image"
            docker push "$REGISTRY/$(basename "$image" .tar):$TAG"
          done
          sed -i "s|registry: localhost|registry: $REGISTRY|" deploy/helm/wakeline/values.yaml
          helm package deploy/helm/wakeline --version "$TAG" --app-version "$TAG" --destination release
          helm push release/*.tgz "oci://$REGISTRY/charts"
      - name: Publish the programs and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          basename -s .tar images/*.tar | tar -czf "release/wakeline-$GITHUB_REF_NAME-linux-amd64.tar.gz" -C target/release -T -
          (cd release && sha256sum ./*gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*
