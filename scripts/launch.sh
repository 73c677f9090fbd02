#!/usr/bin/env bash
# Set up .venv if need be, then train: scripts/launch.sh CONFIG [--set KEY=VALUE]... [--dry-run]
set -euo pipefail
root=$(dirname -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")")

"$root/scripts/setup.sh"

# A config that is not found from here is looked for in the repository, so configs/cartpole.yaml works anywhere.
if [[ $# -gt 0 && ! -e $1 && -f $root/$1 ]]; then
    set -- "$root/$1" "${@:2}"
fi
exec "$root/.venv/bin/python" -P -m shm_replay run "$@"
