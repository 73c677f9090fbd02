"""`python -m shm_replay` is the `shm-replay` command."""

from shm_replay.cli import main

if __name__ == "__main__":
    main(prog_name="shm-replay")
