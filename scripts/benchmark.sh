#!/usr/bin/env bash
# Run a benchmark beside the peers: scripts/benchmark.sh [NAME] [OPTIONS]
# NAME is a module of benchmarks/, by default headline.
# The first run sets the peers up in .venv-peers, which takes a few minutes. Set PYTHON to choose its interpreter.
set -euo pipefail
root=$(dirname -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")")
venv=$root/.venv-peers
python=$venv/bin/python
# Of the checkout, only benchmarks/ is on the path, for subprocesses too: its own extension may be stale, or missing.
export PYTHONSAFEPATH=1 PYTHONPATH=$venv/path
pip=("$python" -m pip install --quiet --disable-pip-version-check)

name=headline
if [[ $# -gt 0 && $1 != -* ]]; then
    name=$1
    shift
fi
if [[ ! -f $root/benchmarks/$name.py && ! -f $root/benchmarks/$name/__main__.py ]]; then
    echo "Error: there is no benchmarks/$name.py." >&2
    exit 2
fi

install_peers() {
    cmp -s benchmarks/requirements.txt "$venv/peers.installed" && return
    echo "Installing the peers into .venv-peers"
    "${pip[@]}" --requirement benchmarks/requirements.txt
    "$python" benchmarks/rebuild_torchrl.py || echo "TorchRL's extension did not compile, so TorchRL will be left out."
    rm -f "$venv/shm_replay.built" # numpy's headers may have changed
    cp benchmarks/requirements.txt "$venv/peers.installed"
}

# From a copy, so that nothing is built in the checkout. It is the copy that is hashed, so an edit meanwhile is not lost.
install_checkout() {
    local copy=$venv/source stamp=$venv/shm_replay.built fingerprint
    rm -rf "$copy"
    mkdir "$copy"
    tar -c --exclude=__pycache__ --exclude='*.so' setup.py setup.cfg pyproject.toml MANIFEST.in shm_replay third_party |
        tar -x -C "$copy"
    fingerprint=$(cd "$copy" && find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
    fingerprint+=" ${CC:-} ${SHM_REPLAY_CFLAGS:-}"
    [[ -f $stamp && $(<"$stamp") == "$fingerprint" ]] && return
    echo "Building this checkout's shm_replay for .venv-peers"
    rm -f "$stamp"
    cp README.md "$copy"
    "${pip[@]}" --no-build-isolation "$copy"
    echo "$fingerprint" >"$stamp"
}

(
    cd -- "$root"
    "$python" -c '' 2>/dev/null || "${PYTHON:-python3}" -m venv --clear "$venv"
    # Two scripts started together must not install at the same time.
    if command -v flock >/dev/null; then
        exec 9<"$venv"
        flock 9
    fi
    install_peers
    install_checkout
    mkdir -p "$PYTHONPATH"
    ln -sfnT "$root/benchmarks" "$PYTHONPATH/benchmarks"
) >&2 # standard output is for the tables

exec "$python" -m "benchmarks.$name" "$@"
