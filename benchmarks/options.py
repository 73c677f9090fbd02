"""The options of the benchmarks that race the peers."""

import argparse

from benchmarks.processor import turn_avx512_off


def racing_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--no-peers", action="store_true", help="only shm_replay and numpy")
    parser.add_argument("--quick", action="store_true", help="to try it: a twentieth of the rows, and short rounds")
    parser.add_argument("--avx2", action="store_true", help="every side runs as on a processor without AVX-512")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if arguments.avx2:
        turn_avx512_off()
    return arguments
