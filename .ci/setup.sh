# Sourced by `run` and `full`: installs the project in .venv, and defines what their steps share.
# For Debian or Ubuntu on x86-64.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Under the baseline, a skip or an allowance that it does not list fails. The limit on memory is fixed, so
# that every machine runs the same cases.
gate=(run --baseline "$PWD/.ci/baseline.txt" --max-memory 8G --timeout 600 --out "$out/run" --overwrite)

install_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

step "Install"
install_packages binutils chromium gcc oclgrind qemu-user \
    gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross \
    g++ gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
python3 -m venv "$out/tools"
"$out/tools/bin/pip" install --quiet uv
export PATH="$PWD/.venv/bin:$out/tools/bin:$PATH" UV_NO_SYNC=1
unset PYTHONDONTWRITEBYTECODE
uv venv --quiet --clear
uv pip install --quiet --constraint .ci/constraints.txt --group dev --editable '.[cluster,litert,onnx]'
