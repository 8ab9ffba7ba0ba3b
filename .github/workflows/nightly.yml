# What `rehearse init` writes for a user, but from this tree, over the newest three minors and both engines.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each run adds to the history of the one before.
concurrency: nightly

defaults:
  run:
    shell: bash

jobs:
  minors:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      upgrades: ${{ steps.newest.outputs.upgrades }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install kube-rehearsal
        run: python3 dev.py rehearse --version
      - name: Find the newest three minors
        id: newest
        run: |
          upgrades=$(.venv/bin/python .ci/newest_minors.py)
          echo "upgrades=$upgrades" >> "$GITHUB_OUTPUT"

  rehearse:
    name: ${{ matrix.upgrade.from }} to ${{ matrix.upgrade.to }} on ${{ matrix.engine }}
    needs: minors
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        upgrade: ${{ fromJSON(needs.minors.outputs.upgrades) }}
        engine: [embedded, kind]
    env:
      KUBE_REHEARSAL_CACHE: ${{ github.workspace }}/.cache/kube-rehearsal
      FROM: ${{ matrix.upgrade.from }}
      TO: ${{ matrix.upgrade.to }}
      ENGINE: ${{ matrix.engine }}
      NAME: ${{ matrix.engine }}-${{ matrix.upgrade.to }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install kube-rehearsal
        run: python3 dev.py rehearse --version

      - name: Restore Kubernetes, etcd and Allure
        id: restored
        uses: actions/cache/restore@v5
        with:
          path: .cache/kube-rehearsal
          key: ${{ env.NAME }}-programs-
          restore-keys: ${{ env.NAME }}-programs-
      - name: Restore the trends
        uses: actions/cache/restore@v5
        with:
          path: reports/out/allure-history.jsonl
          key: ${{ env.NAME }}-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ env.NAME }}-history-

      - name: Check that kind can run here
        if: ${{ !cancelled() && matrix.engine == 'kind' }}
        run: .venv/bin/rehearse doctor
      - name: Rehearse the upgrade
        run: >-
          .venv/bin/rehearse upgrade clusters/three-zones.yaml fixtures/graceful.yaml
          --from "$FROM" --to "$TO" --engine "$ENGINE"
      - name: Run built-in features
        if: ${{ !cancelled() }}
        run: >-
          .venv/bin/rehearse run blue-green traffic
          --from "$FROM" --to "$TO" --engine "$ENGINE" --out reports/out/features

      - name: Show the summary
        if: ${{ !cancelled() }}
        run: |
          { cat reports/out/summary.md || echo "The upgrade was not rehearsed. The log says why."; } >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: ${{ env.NAME }}
          retention-days: 30
          path: |
            reports/out/report.html
            reports/out/summary.md
            reports/out/result.json
            reports/out/junit.xml
            reports/out/features/report.html
            reports/out/features/junit.xml

      # actions/cache by itself saves nothing on a night that fails.
      - name: Save the trends
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: reports/out/allure-history.jsonl
          key: ${{ env.NAME }}-history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: List the programs
        id: programs
        if: ${{ !cancelled() }}
        run: |
          echo "key=$NAME-programs-$(printf '%s\n' "$KUBE_REHEARSAL_CACHE"/*/* | sed 's|.*/||' | sha256sum | cut -c1-16)" >> "$GITHUB_OUTPUT"
      - name: Save the programs, if there are new ones
        if: ${{ !cancelled() && steps.programs.outputs.key != steps.restored.outputs.cache-matched-key }}
        uses: actions/cache/save@v5
        with:
          path: .cache/kube-rehearsal
          key: ${{ steps.programs.outputs.key }}
