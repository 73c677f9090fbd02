#!/usr/bin/env bash
# The models, the sanitizers and the AArch64 build: scripts/verify.sh. See docs/guarantees.md.
# As root on Debian it installs the programs that it needs; elsewhere it says which they are.
set -euo pipefail
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.."

missing=()
command -v gcc >/dev/null || missing+=(build-essential)
command -v spin >/dev/null || missing+=(spin)
command -v qemu-aarch64 >/dev/null || missing+=(qemu-user)
if ! echo '#include <semaphore.h>' | aarch64-linux-gnu-gcc -x c -fsyntax-only - 2>/dev/null; then
    if [[ $(uname -m) == aarch64 ]]; then
        missing+=(build-essential)
    else
        missing+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
    fi
fi
if ((${#missing[@]})); then
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "Error: the checks need more programs. Debian, Ubuntu: sudo apt install ${missing[*]}" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

scripts/setup.sh dev
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} # as in test.sh

# Two halves that take about as long, side by side. The second reports when the first is done.
pytest=(.venv/bin/python -m pytest -q -p no:cacheprovider)
report=$(mktemp)
second_half="test_sanitized and not fuzz"
"${pytest[@]}" verification -k "$second_half" >"$report" 2>&1 &
second=$!
trap 'rm -f "$report"; kill "$second" 2>/dev/null || true' EXIT

status=0
"${pytest[@]}" verification -k "not ($second_half)" || status=$?
wait "$second" || status=$?
second=
cat "$report"
exit "$status"
