#!/usr/bin/env bash
# Make .venv ready: scripts/setup.sh [EXTRA]. launch.sh and test.sh call this; it is quick when nothing changed.
# Set PYTHON to choose the interpreter that a new .venv is made from.
set -euo pipefail
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.."
exec >&2 # standard output belongs to the command that comes after

extra=${1:-}
python=.venv/bin/python
stamp=.venv/shm_replay.built

fail() {
    printf 'Error: %s\n' "$1"
    shift
    (($# == 0)) || printf '  %s\n' "$@"
    exit 1
}

# What the install depends on. The folder counts, because an editable install points at it.
fingerprint() {
    {
        pwd -P
        find setup.py setup.cfg pyproject.toml shm_replay third_party -type f \
            \( -name '*.[ch]' -o ! -path 'shm_replay/*' \) -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
    } | sha256sum | cut -d ' ' -f 1
}

is_current() {
    local built installed_extra
    [[ -x $python && -f $stamp && -n $(find shm_replay -name '*.so' -print -quit) ]] || return 1
    read -r built installed_extra <"$stamp"
    [[ $built == "$(fingerprint)" && (-z $extra || $extra == "$installed_extra" || $extra/$installed_extra == test/dev) ]]
}

find_python() {
    local candidate candidates=(python3 python3.15 python3.14 python3.13 python3.12 python3.11 python)
    [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            base=$candidate
            return
        fi
    done
    fail "Python 3.11 or later is needed, and none was found (tried: ${candidates[*]})." \
        "Debian, Ubuntu: sudo apt install python3 python3-venv python3-dev" \
        "If it is installed under another name, set PYTHON=/path/to/python."
}

check_build_tools() {
    local version compiler headers
    "$base" -c 'import sys; sys.exit("t" in sys.abiflags)' ||
        fail "shm_replay does not support free-threaded Python. Set PYTHON to a build with the GIL."
    { read -r version && read -r compiler && read -r headers; } < <("$base" -c 'import sysconfig as s
print(s.get_python_version(), (s.get_config_var("CC") or "cc").split()[0], s.get_path("include"), sep="\n")')
    read -r -a compiler <<<"${CC:-$compiler}"
    echo '#include <stdatomic.h>
#include <semaphore.h>' | "${compiler[@]}" -x c -fsyntax-only - 2>/dev/null ||
        fail "a C compiler is needed to build shm_replay, and \"${compiler[*]}\" is missing or does not work." \
            "Debian, Ubuntu: sudo apt install build-essential" \
            "Fedora, RHEL:   sudo dnf install gcc" \
            "To use another compiler, set CC."
    [[ -f $headers/Python.h ]] ||
        fail "the Python headers are needed to build shm_replay, and $headers/Python.h is missing." \
            "Debian, Ubuntu: sudo apt install python$version-dev" \
            "Fedora, RHEL:   sudo dnf install python$version-devel"
    "$python" -m pip --version &>/dev/null || "$base" -c 'import ensurepip, venv' 2>/dev/null ||
        fail "Python's venv module is needed to make .venv, and it is missing or incomplete." \
            "Debian, Ubuntu: sudo apt install python$version-venv"
}

[[ $(uname -s) == Linux ]] || fail "shm_replay runs on Linux only." "Elsewhere, use a container, a virtual machine or WSL 2."
is_current && exit

# Two scripts started together must not install at the same time.
if command -v flock >/dev/null; then
    exec 9<.
    flock 9
    is_current && exit
fi

if "$python" -c '' 2>/dev/null; then base=$python; else find_python; fi
check_build_tools
if [[ $base != "$python" ]]; then
    echo "Creating .venv with $base"
    rm -f .venv/bin/python* # links to an interpreter that is gone
    "$base" -m venv .venv
fi
"$python" -m pip --version &>/dev/null || "$python" -m ensurepip >/dev/null

echo "Building shm_replay and installing it into .venv (needed only after a change to the C sources or set-up files)"
case $extra in
test) echo "The first time, this also installs the light tests' libraries, about 300 MB." ;;
dev) echo "The first time, this also downloads PyTorch, JAX, Ray and more: several GB, which can take many minutes." ;;
esac
rm -f "$stamp"
built=$(fingerprint)
"$python" -m pip install --quiet --disable-pip-version-check --editable ".${extra:+[$extra]}" ||
    fail "pip could not install shm_replay." "Its messages are above. To start afresh, remove .venv."
echo "$built $extra" >"$stamp"
