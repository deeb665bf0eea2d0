name: nvcc
description: Installs the CUDA compiler that matches the torch on PyPI. Compiling needs no GPU.

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        . /etc/os-release
        curl -fsSL -o "$RUNNER_TEMP/keyring.deb" \
          "https://developer.download.nvidia.com/compute/cuda/repos/ubuntu${VERSION_ID/./}/x86_64/cuda-keyring_1.1-1_all.deb"
        sudo dpkg -i "$RUNNER_TEMP/keyring.deb"
        sudo apt-get update
        sudo apt-get install -y cuda-nvcc-13-0 cuda-cudart-dev-13-0
        echo /usr/local/cuda-13.0/bin >> "$GITHUB_PATH"
