"""A combination of features as plain data, drawn at random."""

from dataclasses import dataclass

LONGEST_EPISODE = 6
HELPERS = [
    "pickle",
    "one_hot",
    "scale_frames",
    "rows",
    "features",
    "list",
    "sequence_priority",
    "joint_dataset",
    "copy",
]


@dataclass
class Settings:
    """Of one buffer."""

    capacity: int
    priority: dict | None
    reservoir: bool
    back_pressure: str | None
    rate_limit: tuple | None
    min_size: int
    budget_rows: int | None  # how many rows the bytes of a compressed field hold
    consumer: str | None  # its only one

    @property
    def holds_writers(self):
        return bool(self.back_pressure or self.rate_limit)


@dataclass
class Writing:
    kind: str  # "writer", "routing", "lockstep" or "recurrent"
    buffers: list  # the index of each stream's
    steps: int | None  # of each stream in an extend; None for add
    is_vector: bool = False
    delay: int = 0  # of a DelayedRewards in front
    copy_to: str | None = None  # a Copy rule's buffer is "flat" or "episodic"

    @property
    def steps_a_call(self):
        """As a rate limit sees it."""
        return 1 if self.delay else (self.steps or 1) * (len(self.buffers) if self.is_vector else 1)


@dataclass
class Drawing:
    """A source, and those that it is made of."""

    kind: str  # "reader", "lockstep", "recurrent", "mix_in", "mixture", or "own" for a user's wrapper
    options: dict
    members: tuple = ()
    buffer: int | None = None

    def walk(self):
        yield self
        for member in self.members:
            yield from member.walk()

    @property
    def bare(self):
        return self.members[0].bare if self.kind == "own" else self

    @property
    def mixes_in(self):
        return self.kind == "mix_in" and self.options["replay_ratio"] < 1


@dataclass
class Learning:
    source: Drawing
    window: tuple | None  # the name of its class, and its options
    verb: str  # "sample", "take", "prefetch" or "dataset"
    size: int
    helpers: list
    as_tensors: bool = False

    def taken_from(self):
        takers = [self.source] if self.verb == "take" else [each for each in self.source.walk() if each.mixes_in]
        return {leaf.buffer for taker in takers for leaf in taker.walk() if not leaf.members}


@dataclass
class Combination:
    layout: str  # "plain", "nested", "joint" or "recurrent"
    episodic: bool
    has_next: bool
    annotated: bool
    buffers: list
    writers: list
    learners: list
    restarts: bool  # halfway, from a checkpoint
    is_mutable: bool  # the reward is
    removes: bool
    where: dict | None  # every reader's
    varies: bool  # it has an array of any length, and text

    @property
    def prefetches(self):
        return any(learner.verb == "prefetch" for learner in self.learners)

    def readers(self):
        return [(each, leaf) for each in self.learners for leaf in each.source.walk() if not leaf.members]

    def mix_in_sizes(self, buffer):
        """The learner's batch size for each mix-in that takes from this buffer."""
        return [
            each.size
            for each in self.learners
            for source in each.source.walk()
            if source.mixes_in and source.members[0].bare.buffer == buffer
        ]

    def takers(self):
        """Each window that something is taken through, with that buffer's settings."""
        takers = [(each.window, self.buffers[index]) for each in self.learners for index in each.taken_from()]
        return [(window, settings) for window, settings in takers if self._can_exist(settings)]

    def _can_exist(self, settings):
        return not (settings.back_pressure and settings.reservoir) and (
            self.episodic or settings.back_pressure != "episodes"
        )


class Chooser:
    """is_tense: make deadlocks likely, with back-pressure, a high min_size, and only a mix-in to make room."""

    def __init__(self, rng, is_tense):
        self.rng, self.is_tense = rng, is_tense

    def one(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, probability, **options):
        return {name: value for name, value in options.items() if self.chance(probability)}

    def combination(self):
        self.layout = self.one("plain", "plain", "nested", "nested", "nested", "joint", "recurrent")
        self.episodic = self.chance(0.05 if self.layout == "recurrent" else 0.7)
        has_next = self.layout in ("plain", "nested") and self.chance(0.75 if self.episodic else 0.05)
        window = self.window()
        self.buffers = [self.settings(window) for _ in range(self.one(1, 1, 2))]
        writers = [self.writing(index) for index in range(len(self.buffers)) for _ in range(self.one(1, 1, 2))]
        for index, settings in enumerate(self.buffers):
            self.fit(settings, sum(writer.buffers.count(index) for writer in writers))
        learners = self.learners(window)
        restarts = self.chance(0.3) and learners[0].verb != "prefetch"
        annotated = self.chance(0.4)
        basics = self.layout, self.episodic, has_next, annotated, self.buffers, writers, learners, restarts
        # A prefetcher's batch could be from before an edit.
        may_edit, is_plain = learners[0].verb != "prefetch", self.layout in ("plain", "nested")
        # Rows that the filter leaves are removed under back-pressure, which would break nearly every window.
        may_filter = is_plain and not (self.episodic and any(each.back_pressure for each in self.buffers))
        move = "move/0" if self.layout == "nested" else "move"
        where = self.one({move: (1, None)}, {move: (0, 2), "reward": (-3, None)}) if may_filter else None
        edits = may_edit and is_plain and self.chance(0.3), may_edit and self.chance(0.35)
        where = where if may_edit and self.chance(0.3) else None
        return Combination(*basics, *edits, where, varies=is_plain and self.chance(0.4))

    def window(self):
        if self.layout == "recurrent" or self.chance(0.15 if self.episodic else 0.95):
            return None
        options = {"gamma": 0.5, **self.some(0.25, to_go=True, position=True)}
        if self.chance(0.25):
            options |= {"frame_stack": self.one(2, 3), "stacked": "obs", **self.some(0.5, stack_padding="zeros")}
        name = self.one("Transitions", "Transitions", "Sequences", "Sequences", "Episodes", "Episodes", "Neighbours")
        if name == "Transitions":
            options |= {"n_step": self.one(1, 2, 3), **self.some(0.2, next_action=True, episode_first=True)}
            if self.layout == "nested" and self.chance(0.7):
                options["hindsight"] = {"strategy": self.one("future", "final", "episode"), "share": self.one(0.5, 1)}
                options["hindsight"] |= self.some(0.4, terminated=True)
        elif name == "Sequences":
            length = self.one(2, 3)
            options |= {"length": length, **self.some(0.35, stride=self.one(2, length), burn_in=1, full=True)}
            options |= self.some(0.4, cross_episodes=True, time_major=True, first_only=("action",))
            options |= self.some(0.3, step_ids=True, next_action=True)
        elif name == "Episodes":
            options |= self.some(0.35, concatenate=True, include_cut=True, time_major=True, first_only=("action",))
            options |= self.some(0.3, step_ids=True, next_action=True)
        else:
            options |= {"distance": self.one(1, 2), "side": self.one("both", "before", "after")}
        return name, options

    def settings(self, window):
        name, options = window or ("", {})
        priority = {"default": self.one("seen", "stored")} if self.chance(0.6) else None
        if priority and self.chance(0.25 if self.episodic else 0.02):
            priority["starts"] = "episode" if name == "Episodes" else options.get("stride", 2)
        suitable = "episodes" if name == "Episodes" else "steps"
        return Settings(
            capacity=0,
            priority=priority,
            reservoir=self.chance(0.05 if self.episodic else 0.3),
            back_pressure=self.one(*[suitable] * 4, "steps", "episodes") if self.is_tense or self.chance(0.4) else None,
            rate_limit=(self.one(0.5, 1, 2, 2, 4, 8), self.one(8, 8, 16, 40)) if self.chance(0.4) else None,
            min_size=0,
            budget_rows=self.layout != "recurrent" and self.chance(0.25),
            consumer="learner" if self.chance(0.25) else None,
        )

    def fit(self, settings, streams):
        """Little more than the docs ask for: an episode from every stream, and a call."""
        least = streams * (LONGEST_EPISODE + 1) + 8
        settings.capacity = least + self.one(0, 1, 5, 12)
        settings.min_size = settings.capacity if self.is_tense else self.one(0, 1, 1, 9, settings.capacity)
        settings.budget_rows = self.one(least, 2 * settings.capacity) if settings.budget_rows else None

    def writing(self, index):
        steps = 2 if self.is_tense else self.one(None, None, 1, 2)
        if self.layout == "recurrent":
            return Writing("recurrent", [index], steps or 1)
        delay = self.one(0, 0, 1, 2)
        if self.layout == "joint":
            return Writing("lockstep", [index], steps, delay=delay)
        if self.chance(0.6):
            streams = self.one(None, 1, 2)
            return Writing("writer", [index] * (streams or 1), steps, is_vector=bool(streams))
        # A sampler that one buffer holds back would starve the other, which no buffer can know of.
        is_free = not any(settings.holds_writers for settings in self.buffers)
        other = self.rng.randrange(len(self.buffers)) if is_free else index
        return Writing("routing", [index, other], steps, delay=delay, copy_to=self.one(None, None, "flat", "episodic"))

    def leaf(self, window):
        index = self.rng.randrange(len(self.buffers))
        if self.layout == "joint" and not window and self.chance(0.7):
            return Drawing("lockstep", {}, buffer=index)
        options = self.some(0.2, uniform=True, replace=False, normalize="batch", include_newest=True)
        # Under back-pressure it must hold what the capacity must, as the docs say.
        less = 0 if self.episodic and self.buffers[index].back_pressure else self.one(0, 3, 6)
        options |= self.some(0.15, newest=self.buffers[index].capacity - less)
        if self.layout == "recurrent":
            options.pop("include_newest", None)
            return Drawing("recurrent", options | self.some(0.5, contiguous=True), buffer=index)
        return Drawing("reader", options, buffer=index)

    def source(self, window, depth):
        kind = self.one("leaf", "mix_in", "mix_in", "mixture", "mixture", "own") if depth else "leaf"
        if kind == "mix_in":
            member = self.source(window, depth - 1 if self.chance(0.3) else 0)
            return Drawing(kind, {"replay_ratio": self.one(0, 0.5, 0.66, 0.66, 0.9, 1)}, (member,))
        if kind == "mixture":
            members = tuple(self.source(window, depth - 1) for _ in range(self.one(1, 2, 2, 3)))
            return Drawing(kind, {"shares": [self.one(1, 1, 3) for _ in members]}, members)
        return Drawing(kind, {}, (self.source(window, depth - 1),)) if kind == "own" else self.leaf(window)

    def learning(self, window, verb, source):
        is_distinct = any("replace" in each.options for each in source.walk())
        size = self.one(1, 2) if is_distinct else self.one(1, 3, 5, 8)
        if verb == "sample" and not source.members and not is_distinct and self.chance(0.2):
            size = 12
        helpers = self.rng.sample(HELPERS, self.one(0, 1, 2, 3)) if verb in ("sample", "take") else []
        return Learning(source, window, verb, size, helpers, verb in ("prefetch", "dataset") or self.chance(0.3))

    def learners(self, window):
        """All that take from a buffer do so through one window."""
        verbs = [self.one(*["sample"] * 5, "take", "take", "prefetch", "dataset")]
        verbs += [self.one("sample", "take")] * (not self.is_tense and self.chance(0.5))
        learners = []
        for verb in verbs:
            source = self.leaf(window) if verb == "take" else self.source(window, self.one(0, 1, 2, 3))
            if self.is_tense and verb != "take":
                mix_in = Drawing("mix_in", {"replay_ratio": self.one(0.5, 0.66)}, (self.leaf(window),))
                source = self.one(mix_in, mix_in, Drawing("mixture", {"shares": [1, 1]}, (mix_in, source)))
            learners.append(self.learning(window, verb, source))
        if self.layout != "recurrent" and self.chance(0.01):
            unlike = Drawing("reader", {}, buffer=0), Drawing("reader", {"fields": ["reward"]}, buffer=0)
            learners.append(self.learning(window, "sample", Drawing("mixture", {"shares": [1, 1]}, unlike)))
        if self.episodic and self.chance(0.25):
            other = self.window()
            source = self.leaf(other)
            if "starts" not in (self.buffers[source.buffer].priority or {}):  # which may rule out all of its windows
                learners.append(self.learning(other, "sample", source))
        for index, settings in enumerate(self.buffers):
            is_taken = any(index in each.taken_from() for each in learners)
            is_read = any(leaf.buffer == index for each in learners for leaf in each.source.walk())
            if not is_read or (settings.back_pressure and not is_taken):
                own = ("Episodes", {}) if settings.back_pressure == "episodes" else None
                source = Drawing("recurrent" if self.layout == "recurrent" else "reader", {}, buffer=index)
                learners.append(self.learning(own, "take" if settings.back_pressure else "sample", source))
        return learners
