#!/usr/bin/env bash
# Build the sdist and, from it, the wheel; then try the wheel in a clean environment: scripts/check_wheel.sh [PYTHON]...
# Name the oldest first: it builds, and each tries that one wheel. The default is $PYTHON, or python3.
set -euo pipefail
root=$(dirname -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")")
unset PYTHONPATH

pythons=()
for python in "${@:-${PYTHON:-python3}}"; do
    path=$("$python" -c 'import sys; sys.version_info >= (3, 11) and print(sys.executable)' 2>/dev/null) || true
    if [[ -z $path ]]; then
        echo "Error: \"$python\" is missing, or is no Python 3.11 or later. Give the name or path of one." >&2
        exit 1
    fi
    pythons+=("$path")
done

work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
cd -- "$work"

quietly() {
    "$@" >log 2>&1 || {
        cat log >&2
        echo "Error: this failed: $*" >&2
        exit 1
    }
}

# A build writes beside its sources, so it gets a copy: all that git does not ignore.
mkdir source
git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -C source -x

quietly "${pythons[0]}" -m venv builder
quietly builder/bin/pip install build
quietly builder/bin/python -m build --outdir dist source # the wheel is built from the unpacked sdist
echo "Built $(cd dist && echo *)"
tag=$("${pythons[0]}" -c 'import sys; print(f"cp3{sys.version_info.minor}-abi3")')
quietly ls dist/*-"$tag"-*.whl

for python in "${pythons[@]}"; do
    quietly "$python" -m venv --clear clean
    quietly clean/bin/pip install --no-compile dist/*.whl
    clean/bin/python -I source/scripts/check_installed.py
done
