"""The calls that the docs state to be linear, and the public names whose cost cannot depend on a buffer."""

# Words in a call's name, by what its cost may follow. The table under "Cliffs" in docs/performance.md has the same.
LINEAR = {
    "length": ["hindsight with to_go", "to_go, include_newest"],
    "rows": [
        "Inspector.highest",
        "Inspector.sample, prioritized",
        "Inspector.check",
        "Buffer.remove, by a filter",
        "LambdaReturns.update",
        "LambdaReturns.recompute",
        "ValueDrift.cache_new",
    ],
    "reservoir": ["Inspector.tail"],
}


def linear_in(name: str) -> str | None:
    axis = next((axis for axis, words in LINEAR.items() if any(word in name for word in words)), None)
    if axis == "reservoir":
        return "rows" if "reservoir" in name else None
    return axis


# Patterns for whole names in tests/public.txt, without their packages.
UNRELATED = {
    "settings, results and errors, which only hold values": [
        r"(Field|Prioritized|RateLimit|LinearSchedule|Hindsight|Transitions|Sequences|Episodes|Neighbours|Copy)\b.*",
        r"(Batch|Combined|RecurrentBatch|Ragged|Snapshot|Saved|Description|torch\.TensorBatch)\b.*",
        r"Closed|Damaged|InvalidInput|NameInUse|NoSpace|NotFound|ReplayError|Timeout|__version__",
    ],
    "types whose objects are handed out, and protocols": [r"Buffer|Reader|Writer|Weights|Source\b.*"],
    "attributes that are fixed or kept in the process": [
        r".*\.(__enter__|__iter__|closed|name|address|policy_of)",
        r"Buffer\.(annotations|capacity|consumers|episodic|fields|folder)",
        r"Independent\.readers|Lockstep\.(agents|reader)|ValueDrift\.(counts|edges|sums)",
        r"sb3\.SharedReplayBuffer\.(buffer|gamma|handle_timeout_termination|n_steps|optimize_memory_usage)",
    ],
    "functions of their arguments alone": [
        r"fields_like|recurrent_fields|Lockstep\.fields|gymnasium\.fields|pettingzoo\.fields|describe_file",
        r"NeighbourRule\b.*|discounted_returns|sequence_priority|scale_frames",
    ],
    "weights, which are measured through Weights": [
        r"PolicyWeights\b.*|torch\.ModuleWeights\b.*|Normalizer(\.(count|mean|std|normalize|update))?",
        r"Manager\.(create_weights|load_weights)",
    ],
    "wrappers that call a writer which is measured": [r"gymnasium\.(fill|record)|pettingzoo\.record"],
    "calls that are passed on to a reader": [
        r"Lockstep\.(annotate|take|update_priorities)|(MixIn|Mixture|RecurrentReader)\.annotate",
        r"(Lockstep|MixIn|RecurrentReader)\.acknowledge",
    ],
    "a worker's link to the launcher": [r"Context\b.*"],
    "the launcher, which calls what is measured": [r"run|Result\b.*"],
}
