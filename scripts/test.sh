#!/usr/bin/env bash
# Set up .venv if need be, then run the tests: scripts/test.sh [PYTEST ARGUMENTS]
# Paths in the arguments are relative to the repository.
set -euo pipefail
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.."

scripts/setup.sh dev
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} # beside other processes, PyTorch's and BLAS's threads mostly spin
exec .venv/bin/python -m pytest "$@"
