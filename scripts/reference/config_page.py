"""The page of a config's keys, from the settings that also make its JSON Schema."""

import json
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from scripts.reference.markdown import anchor, document, escaped, table
from shm_replay.launch.config import settings

_SECTIONS = {
    "The top level": settings.RunSettings,
    "buffers.NAME": settings.BufferSettings,
    "A field": settings.FieldSettings,
    "fields_from": settings.FieldsFromSettings,
    "priority": settings.PrioritySettings,
    "rate_limit": settings.RateLimitSettings,
    "A group of workers": settings.SamplerSettings,
    "restart": settings.RestartSettings,
    "ray": settings.RaySettings,
    "stop": settings.StopSettings,
    "checkpoint": settings.CheckpointSettings,
    "metrics": settings.MetricsSettings,
}
_KEYS_OF = {"buffers": "buffers.NAME", "fields": "A field", "annotations": "A field"}
_KEYS_OF |= dict.fromkeys(["samplers", "learners", "evaluators"], "A group of workers")


def _row(key: str, field: FieldInfo) -> list[str]:
    is_plain = isinstance(field.default, int | float | str)
    default = (
        "required" if field.is_required() else f"`{json.dumps(field.default)}`".replace('"', "") if is_plain else ""
    )
    section = _KEYS_OF.get(key, key)
    more = f" See [its keys](#{anchor(section)})." if section in _SECTIONS else ""
    return [f"`{key}`", default, escaped(field.description or "") + more]


def _blocks() -> Iterator[str]:
    shown = {base for section in _SECTIONS.values() for base in section.__mro__}
    if missing := set(settings.Section.__subclasses__()) - shown:
        raise LookupError(f"these need a heading here: {missing}")
    for heading, section in _SECTIONS.items():
        yield f"## {heading}"
        yield from table(["Key", "Default", "Meaning"], [_row(*each) for each in section.model_fields.items()])


def page() -> str:
    return document(
        "Config keys", "[Configuration](../configuration.md) explains how a config is put together.", *_blocks()
    )
