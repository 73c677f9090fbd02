"""The keys of a config, their types and their defaults. Keys are spelled as the Python keywords are."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shm_replay.launch.scalars import read_scalar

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
        return [size for size in value[1:-1].split(",") if size.strip()]
    return [value] if isinstance(value, int) else value


Whole = Annotated[int, BeforeValidator(_whole)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_unquoted)]
Flag = Annotated[bool, BeforeValidator(_unquoted)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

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
    shape: Annotated[list[Annotated[Whole, Field(ge=1)]], BeforeValidator(_shape)] = Field(default_factory=list)
    next: Flag = False
    finite: Flag = False
    pad: Annotated[Any, BeforeValidator(_unquoted)] = 0
    compress: Literal["lz4"] | None = None


class PrioritySettings(Section):
    alpha: Real = 0.6
    epsilon: Real = 1e-6
    default: Literal["seen", "stored"] = "seen"
    starts: Annotated[Any, BeforeValidator(_whole)] = 1


class RateLimitSettings(Section):
    samples_per_insert: Real
    tolerance: Real


class FieldsFromSettings(Section):
    target: str
    args: dict[str, Any] = Field(default_factory=dict)


class BufferSettings(Section):
    env: str | None = None
    fields_from: FieldsFromSettings | None = None
    fields: dict[str, Any] = Field(default_factory=dict)  # nests, so it is checked leaf by leaf later
    capacity: Annotated[Whole, Field(ge=1)]
    min_size: Annotated[Whole, Field(ge=0)] = 1
    episodic: Flag | None = None  # true with env, otherwise false
    priority: dict[str, Any] | None = None  # one PrioritySettings, or several by name
    eviction: str = "fifo"
    annotations: dict[str, Any] = Field(default_factory=dict)
    compressed_bytes: Whole | None = None
    rate_limit: RateLimitSettings | None = None
    back_pressure: Literal["steps", "episodes"] | None = None
    seed: Annotated[Whole, Field(ge=0)] | None = None  # of a reservoir; by default it follows from the run's


class RestartSettings(Section):
    count: Annotated[Whole, Field(ge=0)]
    backoff: Annotated[Real, Field(ge=0)] = 1.0


class GroupSettings(Section):
    target: str
    count: Annotated[Whole, Field(ge=0, le=MAX_WORKERS)] = 1
    threads: Annotated[Whole, Field(ge=1, le=4096)] | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    restart: RestartSettings = Field(default_factory=lambda: RestartSettings(count=0))


class StopSettings(Section):
    seconds: Annotated[Real, Field(gt=0)] | None = None
    steps: Annotated[Whole, Field(ge=1)] | None = None
    grace: Annotated[Real, Field(ge=0)] = 10.0


class CheckpointSettings(Section):
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] = "runs"
    seconds: Annotated[Real, Field(gt=0)] = 600.0


class MetricsSettings(Section):
    folder: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None  # by default the checkpoint's, or "runs"
    seconds: Annotated[Real, Field(gt=0)] = 5.0
    tensorboard: Flag = False


class RunSettings(Section):
    name: str
    seed: Annotated[Whole, Field(ge=0)] = 0
    buffers: Annotated[dict[str, BufferSettings], Field(min_length=1)]
    weights: list[str] = Field(default_factory=list)
    samplers: list[GroupSettings] = Field(default_factory=list)
    learners: list[GroupSettings] = Field(default_factory=list)
    stop: StopSettings = Field(default_factory=StopSettings)
    checkpoint: CheckpointSettings | None = None
    metrics: MetricsSettings | None = MetricsSettings()
