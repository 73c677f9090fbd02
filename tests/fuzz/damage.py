"""Ways to damage bytes, words and JSON."""

import copy
import json
import math

from shm_replay._core import native

# No number here is a size that is large and yet allowed, which would really be reserved.
_ODD_VALUES = [
    *(None, True, False, 0, 1, 2, 3, 7, 64, 1000, -1, 2**53, 2**61, 2**63, 2**64, -(2**63), 10**400),
    *(0.5, -0.0, 1e-320, 1e300, math.inf, math.nan),
    *("", "x", "a/b", "../x", "\0", "\ud800", "x" * 300, "lz4", "episode", "stored", "next_obs", "terminated"),
    *("object", "V8", "S3", ">f4", "f4,f4", "(2,)i4", "complex64", "longdouble", "datetime64[s]", "bool", "float16"),
    *([], [[]], [0], [-1], [2**40, 2**40], [1] * 40, ["x", 0], [None], {}, {"x": 1}, {"": {}}),
]
_NAN, _INFINITY, _MINUS_ONE = 0x7FC00000, 0x7F800000, 0xBF800000
_FLAGS = [getattr(native, name) for name in ("BUSY", "TAKEN", "INHERITED", "OPEN", "LAST", "CUT", "TAIL", "TERMINAL")]
_ODD_WORDS = [
    *(native.CHUNK_PAYLOAD - 1, native.CHUNK_PAYLOAD + 1, native.MAX_SEATS - 1, native.MAX_SEATS, native.VALUE_BITS),
    *(0, 1, 2**31, 2**32 - 1, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1),
    *(half << 32 | half for half in (_NAN, _INFINITY, _MINUS_ONE, _INFINITY - 1)),
]


def damage_bytes(random, data, places=None):
    """One of: a flipped bit, a run of noise, zeros or ones, a cut, an insertion or a deletion."""
    data = bytearray(data)
    at, length = random.choice(places or range(len(data))), random.choice([1, 2, 4, 8, 64])
    kind = random.choice(["flip"] * 4 + ["noise", "zeros", "ones", "cut", "insert", "delete"])
    if kind == "flip":
        data[at] ^= 1 << random.randrange(8)
    elif kind == "cut":
        del data[at:]
    elif kind == "insert":
        data[at:at] = random.randbytes(length)
    elif kind == "delete":
        del data[at : at + length]
    else:
        filling = {"noise": random.randbytes(length), "zeros": bytes(length), "ones": b"\xff" * length}[kind]
        data[at : at + length] = filling[: len(data) - at]
    return bytes(data)


def damage_words(random, words, places, capacity):
    """Changes some of these places in a uint64 array, mostly to values that look right."""
    for at in random.sample(places, min(random.choice([1, 1, 3, 10, len(places)]), len(places))):
        old, other = int(words[at]), int(words[random.choice(places)])
        choices = [
            old ^ 1 << random.randrange(64),
            old ^ random.choice(_FLAGS),
            old + random.choice([-1, 1, -capacity, capacity]),
            old >> 32 << 32 | random.choice(_ODD_WORDS) % 2**32,  # under the same tag
            other,  # which makes circles of links
            random.choice(_ODD_WORDS),
            random.getrandbits(64),
        ]
        words[at] = random.choice(choices) % 2**64


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def damage_json(random, text):
    """Valid JSON, with a value replaced, nudged, dropped, doubled or renamed."""
    root = [json.loads(text)]
    parent, key = random.choice(list(_places(root)))
    kind, old = random.choice(["replace", "replace", "nudge", "nudge", "drop", "double"]), parent[key]
    if kind == "nudge" and isinstance(old, int | float):
        parent[key] = not old if isinstance(old, bool) else old + random.choice([-8, -1, 1, 8])
    elif kind == "drop" and parent is not root:
        del parent[key]
    elif kind == "double" and isinstance(parent, list):
        parent.insert(key, old)
    elif kind == "double":
        parent[random.choice(["x", "", "a/b", "\ud800"])] = parent.pop(key) if random.random() < 0.5 else old
    else:
        parent[key] = copy.deepcopy(random.choice(_ODD_VALUES))
    return json.dumps(root[0]).encode()
