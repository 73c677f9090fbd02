#!/usr/bin/env bash
# Set up .venv if need be, then run the tests on all cores: scripts/test.sh [--all] [PYTEST ARGUMENTS]
# Without --all it runs the light tests, which need no PyTorch, JAX or Ray. Paths are relative to the repository.
set -euo pipefail
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.."

arguments=() extra=test
export SHM_REPLAY_TESTS=light
for argument in "$@"; do
    if [[ $argument == --all ]]; then extra=dev SHM_REPLAY_TESTS=all; else arguments+=("$argument"); fi
done

scripts/setup.sh "$extra"
if [[ $SHM_REPLAY_TESTS == all ]]; then
    echo "Running all tests. That takes about a quarter of an hour on two cores." >&2
else
    echo "Running the light tests. That takes about three minutes on two cores." >&2
fi
unset PYTHONDONTWRITEBYTECODE # the tests start hundreds of interpreters, and each would compile the package again
cores=$(env -u OMP_NUM_THREADS nproc) # which would give that variable's value
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} # beside other processes, PyTorch's and BLAS's threads mostly spin
# One worker more than cores, since many tests wait. Files go in the order of their names, so that Ray's do not come last.
exec .venv/bin/python -m pytest -q --numprocesses $((cores + 1)) --dist loadfile --no-loadscope-reorder "${arguments[@]}"
