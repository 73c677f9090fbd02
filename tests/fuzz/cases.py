"""Running seeded cases in a child, so that a crash or a hang fails one test and names its seed."""

import collections
import faulthandler
import os
import random

import pytest

from tests.effort import WHOLE
from tests.processes import PATIENCE

# FUZZ_SCALE=100 tries a hundred times as many cases, and FUZZ_FIRST starts at another seed.
SCALE = float(os.environ.get("FUZZ_SCALE", 1))
FIRST = int(os.environ.get("FUZZ_FIRST", 0))


def _run(line, case, seeds):
    outcomes = collections.Counter()
    for seed in seeds:
        line.send(seed)
        faulthandler.dump_traceback_later(PATIENCE / 2, exit=True, file=2)
        outcomes[case(random.Random(seed))] += 1
    faulthandler.cancel_dump_traceback_later()
    return outcomes


def fuzz(children, case, count):
    """Calls case(random) so many times, and counts what it returns."""
    seeds = range(FIRST, FIRST + round(count * SCALE / (1 if WHOLE else 4)))
    child, seed = children.start(_run, case, seeds), None
    try:
        for _ in seeds:
            seed = child.receive()
        return child.result()
    except EOFError:
        failure = f"the child crashed or hung, and ended with {child.join()}"
    except AssertionError as error:
        failure = str(error)
    pytest.fail(f"with FUZZ_FIRST={seed}, {failure}", pytrace=False)
