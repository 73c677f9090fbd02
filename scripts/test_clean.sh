#!/usr/bin/env bash
# Run the light tests in a clean copy of the checkout, with each Python: scripts/test_clean.sh [--lowest] [PYTHON]...
# With --lowest, each library has the oldest version that setup.cfg allows. Use Python 3.11 for that.
set -euo pipefail
root=$(dirname -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")")
unset PYTHONPATH

lowest=
if [[ ${1:-} == --lowest ]]; then
    lowest=1
    shift
fi
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT

lower_bounds() {
    .venv/bin/python -c 'import configparser
setup = configparser.ConfigParser()
setup.read("setup.cfg")
print((setup["options"]["install_requires"] + setup["options.extras_require"]["test"]).replace(">=", "=="))'
}

for python in "${@:-${PYTHON:-python3}}"; do
    PYTHON=$("$python" -c 'import sys; print(sys.executable)')
    export PYTHON
    echo "== $("$PYTHON" -VV)"
    cd -- "$(mktemp -d -p "$work")"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -x
    scripts/setup.sh test
    if [[ -n $lowest ]]; then
        lower_bounds | tee lowest.txt | xargs echo Installing
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement lowest.txt
    fi
    echo "The environment has $(du -sm .venv | cut -f 1) MB."
    scripts/test.sh
done
