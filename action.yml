# Checked with actionlint, and its commands run by hand. It has not been tried on GitHub.
name: Set up softhca
description: Build softhca, an RDMA adapter in user space, and put it in PATH
inputs:
  cluster:
    description: Set to true to let `softhca cluster` make user namespaces, which Ubuntu 24.04 denies
    default: 'false'
runs:
  using: composite
  steps:
    - name: Build and install
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        scripts/install-packages build
        make BUILD="$RUNNER_TEMP/softhca-build" MESON_OPTIONS=-Dtests=disabled \
            install PREFIX="$RUNNER_TEMP/softhca"
        echo "$RUNNER_TEMP/softhca/bin" >>"$GITHUB_PATH"
    - name: Allow user namespaces
      if: inputs.cluster == 'true'
      shell: bash
      run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
    - name: Check the device
      shell: bash
      run: softhca doctor
