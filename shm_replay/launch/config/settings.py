"""The keys of a config, their types and their defaults. Keys are spelled as the Python keywords are.

The line below each key is what editors show for it. After a change, run `shm-replay init configs --schema`.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shm_replay.launch.config.scalars import read_scalar

MAX_WORKERS = 256


def _unquoted(value: object) -> object:
    """Where only a number or a flag can be meant, "1000" in quotes is as good as 1000."""
    return read_scalar(value.strip()) if isinstance(value, str) and value.strip() else value


def _whole(value: object) -> object:
    value = _unquoted(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _shape(value: object) -> object:
    """Also read 4 and Python's (84, 84), which is text to YAML."""
    if isinstance(value, str) and value.startswith("(") and value.endswith(")"):
        value = [size.strip() for size in value[1:-1].split(",") if size.strip()]
    if isinstance(value, list):
        return [None if size == "None" else size for size in value]
    return [value] if isinstance(value, int) else value


Whole = Annotated[int, BeforeValidator(_whole)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_unquoted)]
Flag = Annotated[bool, BeforeValidator(_unquoted)]
Target = Any  # text, or in Python a function; see targets.py


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: object) -> object:
        """A key whose entries were all commented out, such as a bare "args:", is as good as left out."""
        if not isinstance(data, dict):
            return data
        optional = {name for name, field in cls.model_fields.items() if field.default_factory is not None}
        return {key: value for key, value in data.items() if value is not None or key not in optional}


class FieldSettings(Section):
    dtype: str
    """The type of its values: bool; one of numpy's, such as uint8, int64 or float32; bfloat16; text; or bytes."""
    shape: Annotated[list[Annotated[Whole, Field(ge=1)] | None], BeforeValidator(_shape)] = Field(default_factory=list)
    """The shape of one row's value, such as [84, 84] or 4, or [null, 7] for any length. A scalar has none."""
    next: Flag = False
    """Steps and batches also hold its next value, such as next_obs, stored only once. Needs an episodic buffer."""
    finite: Flag = False
    """Refuse NaN and infinities."""
    pad: Annotated[Any, BeforeValidator(_unquoted)] = 0
    """The value of a window's positions outside an episode."""
    compress: Literal["lz4", "jpeg"] | None = None
    """Store the values compressed, within the buffer's variable_bytes. jpeg is for uint8 images, and is lossy."""
    mutable: Flag = False
    """Learners can rewrite it in stored rows, with annotate. Not with next or compress."""
    quality: Annotated[Whole, Field(ge=1, le=100)] | None = None
    """Of jpeg. 90 by default."""


class PrioritySettings(Section):
    alpha: Annotated[Real, Field(ge=0)] = 0.6
    """Rows are drawn in proportion to (priority + epsilon) ** alpha, so 0 is uniform."""
    epsilon: Annotated[Real, Field(ge=0)] = 1e-6
    """Added to each priority, so that a row of priority 0 can still be drawn."""
    default: Literal["seen", "stored"] = "seen"
    """A row added without a priority gets the highest seen so far, or the highest still stored."""
    starts: Annotated[Any, BeforeValidator(_whole)] = 1
    """Only every nth step of an episode can be drawn; with "episode", only its first."""


class RateLimitSettings(Section):
    samples_per_insert: Real
    """Rows to be sampled for each step that is added beyond min_size."""
    tolerance: Real
    """How many sampled rows either side may be ahead. At least a batch, and one add times samples_per_insert."""


class FieldsFromSettings(Section):
    target: Target
    """The function that returns the fields: file.py:function, relative to the config, or package.module:function."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The target is called as function(**args)."""


class BufferSettings(Section):
    env: str | None = None
    """A Gymnasium id, such as CartPole-v1. It gives the fields obs, action and reward, and makes episodic true.

    One that a package registers is package:Name-v0. A target's file may register it too.
    """
    fields_from: FieldsFromSettings | None = None
    """Take the fields that a function returns."""
    fields: dict[str, Any] = Field(default_factory=dict)  # nests, so it is checked leaf by leaf later
    """What a row holds, by name. With env or fields_from, these add to those fields or replace them."""
    capacity: Annotated[Whole, Field(ge=1)]
    """How many rows the buffer holds, such as 1e6."""
    min_size: Annotated[Whole, Field(ge=0)] = 1
    """Sampling waits for this many steps."""
    episodic: Flag | None = None
    """Adds the fields terminated and truncated, and allows next and windows. True with env, and otherwise false."""
    priority: dict[str, Any] | None = None  # one PrioritySettings, or several by name
    """Sample by priority, as in {alpha: 0.6}; or several such mappings by name. Leave it out to sample uniformly."""
    eviction: Literal["fifo", "reservoir"] = "fifo"
    """A full buffer replaces its oldest row (fifo), or keeps a uniform sample of all rows added (reservoir)."""
    annotations: dict[str, Any] = Field(default_factory=dict)
    """Fields that learners write to stored rows, by name."""
    variable_bytes: Whole | None = None
    """The memory for all values that are compressed or of any length, such as 2e9."""
    compressed_bytes: Whole | None = None
    """Another name for variable_bytes."""
    consumers: list[str] | None = None
    """Names, such as [score, train], under each of which every row is taken once."""
    rate_limit: RateLimitSettings | None = None
    """Holds sampling to a multiple of adding: whichever side is ahead waits."""
    back_pressure: Literal["steps", "episodes"] | None = None
    """Samplers wait rather than evict steps, or episodes, that no learner has taken."""
    seed: Annotated[Whole, Field(ge=0)] | None = None
    """The seed of a reservoir's lottery. By default it follows from the run's."""
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    """Keep the buffer on disk, in this folder of its own, which is relative to the working folder."""


class RestartSettings(Section):
    count: Annotated[Whole, Field(ge=0)]
    """How often each worker of the group may be restarted, after it raises, exits with an error or is killed."""
    backoff: Annotated[Real, Field(ge=0)] = 1.0
    """Seconds before the first restart. It doubles each time up to 60, and starts over once a worker has lived 60."""


class GroupSettings(Section):
    target: Target
    """The function that each worker runs: file.py:function, relative to the config, or package.module:function."""
    count: Annotated[Whole, Field(ge=0, le=MAX_WORKERS)] = 1
    """How many processes run it. 0 turns the group off. A run has 1 to 256 workers in all."""
    threads: Annotated[Whole, Field(ge=1, le=4096)] | None = None
    """BLAS and OpenMP threads in each process. By default 1, unless OMP_NUM_THREADS or the like is set."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The target is called as function(context, **args). These win over the config's own args."""
    environment: dict[str, Any] = Field(default_factory=dict)
    """Variables for each process, as in {CUDA_VISIBLE_DEVICES: "{index}"}, with its index. null unsets one.

    Values are as typed, but {random} becomes what it does in the name. Other braces are text.
    """
    restart: RestartSettings = Field(default_factory=lambda: RestartSettings(count=0))
    """Start a worker again when it fails or is killed, as in {count: 3}. Otherwise that ends the run."""


class RaySettings(Section):
    address: str | None = None
    """The head node's HOST:PORT; auto, for a running cluster; or local, to start one. By default auto, else local.

    All groups use the same.
    """
    resources: dict[str, Annotated[Real, Field(ge=0)]] = Field(default_factory=lambda: {"CPU": 1.0})
    """What each sampler reserves on its node: CPU (1 by default), GPU, memory in bytes, or names of your own."""
    timeout: Annotated[Real, Field(gt=0)] = 30.0
    """Seconds to reach the cluster, and then to start the gateway and place each sampler, before any worker starts."""
    batch_rows: Annotated[Whole, Field(ge=1, le=65_536)] = 4096
    """A sampler sends its steps when it has this many for a buffer, or 8 MiB.

    A batch is also no larger than a rate limit's tolerance, in steps, or the capacity under back-pressure.
    """
    batch_seconds: Annotated[Real, Field(ge=0)] = 0.1
    """It also sends them when the oldest has waited this long."""


class SamplerSettings(GroupSettings):
    ray: RaySettings | None = None
    """Run this group of samplers on a Ray cluster, of which this machine is a node. {} takes the defaults."""


class StopSettings(Section):
    seconds: Annotated[Real, Field(gt=0)] | None = None
    """Stop this long after the workers were started. A resumed run has the whole time again."""
    steps: Annotated[Whole, Field(ge=1)] | None = None
    """Stop once this many steps have been added, over all buffers and resumes. It is checked 20 times a second."""
    grace: Annotated[Real, Field(ge=0)] = 10.0
    """Seconds that workers have to return after a stop, before they are killed."""


class CheckpointSettings(Section):
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] = "runs"
    """The run's files go into FOLDER/NAME/. It is relative to the working folder."""
    seconds: Annotated[Real, Field(gt=0)] = 600.0
    """From the end of one checkpoint to the beginning of the next."""


class MetricsSettings(Section):
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None
    """The lines go into FOLDER/NAME/metrics.jsonl. By default the checkpoint's folder, or runs."""
    seconds: Annotated[Real, Field(gt=0)] = 5.0
    """The time between two lines."""
    tensorboard: Flag = False
    """Also write events into FOLDER/NAME/tensorboard/. Needs TensorBoard."""
    target: Target | None = None
    """A function that is given each line as a dict, in a thread of the launcher: file.py:function."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The target is called as function(line, **args)."""


class RunSettings(Section):
    """What `shm-replay run` starts: buffers in shared memory, and the samplers and learners that use them."""

    name: str
    """The run's name. Others attach to NAME/BUFFER. Two live runs cannot share one, so put {random} in a sweep's.

    That becomes eight random digits and letters, and such a run is resumed only by the name that it got.
    """
    seed: Annotated[Whole, Field(ge=0)] = 0
    """Each worker's seed follows from this, its role and its index."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Each target gets those of these that it names, or all if it has **kwargs. One that no target takes is refused."""
    buffers: Annotated[dict[str, BufferSettings], Field(min_length=1)]
    """The buffers, by name. Each needs a capacity, and env, fields or fields_from."""
    weights: list[str] = Field(default_factory=list)
    """Names of further sets of weights, beside the one of each buffer's name. Any learner may publish to any."""
    samplers: list[SamplerSettings] = Field(default_factory=list)
    """Groups of workers that step environments and add to the buffers."""
    learners: list[GroupSettings] = Field(default_factory=list)
    """Groups of workers that sample from the buffers and publish weights."""
    evaluators: list[GroupSettings] = Field(default_factory=list)
    """Groups of workers that try the weights out. They never keep a run going."""
    stop: StopSettings = Field(default_factory=StopSettings)
    """When the run ends, unless a worker or Ctrl-C ends it sooner."""
    checkpoint: CheckpointSettings | None = None
    """Save the buffers and weights as the run goes, for `run --resume`. {} takes the defaults."""
    metrics: MetricsSettings | None = MetricsSettings()
    """Where and how often progress is written to disk. null writes none."""
