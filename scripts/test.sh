#!/usr/bin/env bash
# Set up .venv if need be, then run the tests: scripts/test.sh [PYTEST ARGUMENTS]
# Paths in the arguments are relative to the repository.
set -euo pipefail
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.."

scripts/setup.sh dev
exec .venv/bin/python -m pytest "$@"
