"""The config's JSON Schema, for editors, generated from the settings.

An editor reads YAML with its own parser, to which `yes`, `None` and `100_000` may be text, so the schema also takes
the text that scalars.py would read as such a value. What depends on other keys or files is left to `run --dry-run`.

pydantic's own generator drops or misnames bounds that follow a validator, and its output changes between versions.
"""

import json
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from shm_replay.launch.config.settings import FieldSettings, PrioritySettings, RunSettings, Section

JsonSchema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "min_length": "minProperties"}
_FIELD = {"$ref": "#/definitions/field"}
_LEAF = {"$ref": "#/definitions/leaf"}
_FLAG = "|".join(f"{word}|{word.title()}|{word.upper()}" for word in ("true", "false", "yes", "no", "on", "off"))
_NUMBER = r"\s*([-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9_]+)([eE][-+]?[0-9]+)?|0x[0-9a-fA-F]+)\s*"
_USUAL_DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "bfloat16", "text", "bytes"]
_DTYPE = (
    r"bool[8_]?|u?int(8|16|32|64|[0cp_])?|float(16|32|64|_)?|complex(64|128|_)?|u?(byte|short|long|longlong)|half"
    r"|bfloat16|text|bytes|c?single|c?double|cfloat|singlecomplex|[<>=|]?([?bBhHiIlLqQnNpPefdFD]|b1|[iu][1248]|f[248]|c8|c16)"
)


def schema_text() -> str:
    return json.dumps(config_schema(), indent=2) + "\n"


def config_schema() -> JsonSchema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",  # the one that editors know best
        "$comment": "Generated. After an upgrade, write it again with `shm-replay init DIR --schema`.",
        "description": RunSettings.__doc__,
        **_section(RunSettings),
        "definitions": {"field": _field(), "leaf": _leaf()},
    }


def _section(section: type[Section]) -> JsonSchema:
    return {
        "type": "object",
        "properties": {key: _key(key, field) for key, field in section.model_fields.items()},
        "required": [key for key, field in section.model_fields.items() if field.is_required()],
        "additionalProperties": False,
    }


def _key(key: str, field: FieldInfo) -> JsonSchema:
    schema = _typed(field.annotation, field.metadata) | _beyond_its_type(key)
    if field.default_factory is not None or NoneType in get_args(field.annotation):
        schema = _or_nothing(schema)
    if isinstance(field.default, int | float | str):
        schema["default"] = field.default
    return {"description": field.description, **schema}


def _typed(annotation: Any, constraints: Iterable[Any] = ()) -> JsonSchema:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _typed(members[0], [*members[1:], *constraints])
    if origin in (Union, UnionType):
        [member] = set(members) - {NoneType}
        return _typed(member, constraints)
    if origin is Literal:
        return {"enum": list(members)}
    if origin is list:
        return {"type": ["array"], "items": _typed(members[0])}
    if origin is dict:
        return {"type": ["object"], "additionalProperties": _typed(members[1]), **_bounds(constraints)}
    if annotation is Any:
        return {}
    if issubclass(annotation, Section):
        return _section(annotation) | {"type": ["object"]}
    plain: dict[type, JsonSchema] = {
        str: {"type": ["string"]},
        bool: _or_text(["boolean"], _FLAG, "true or false"),
        int: _or_text(["integer"], _NUMBER, "a whole number, such as 1000, 100_000 or 1e6"),
        float: _or_text(["number"], _NUMBER, "a number, such as 60, 0.5 or 1e-4"),
    }
    return plain[annotation] | _bounds(constraints)


def _bounds(constraints: Iterable[Any]) -> JsonSchema:
    flat = [each for one in constraints for each in (one.metadata if isinstance(one, FieldInfo) else [one])]
    return {word: getattr(each, name) for each in flat for name, word in _BOUNDS.items() if hasattr(each, name)}


def _beyond_its_type(key: str) -> JsonSchema:
    """For the keys that the settings leave to a later check."""
    match key:
        case "name":
            return _or_text(["number", "boolean"], r"[^\s/:.-][^\s/:]*", 'letters, digits, "_", "-" and "."')
        case "target":
            return _or_text([], r".+:\s*[^\s:./()]+\s*", "file.py:function or package.module:function")
        case "environment":
            return {"additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
        case "fields":
            return {"additionalProperties": _FIELD}
        case "annotations":
            return {"additionalProperties": _LEAF}
        case "dtype":
            return _dtype()
        case "shape":
            return _or_text(["array", "integer"], r"\((\s*None)?[0-9_,\s]*\)", "sizes, such as [84, 84]") | {
                "minimum": 1,
                "items": _or_text(["integer", "null"], f"None|{_NUMBER}", "a size, or null") | {"minimum": 1},
            }
        case "pad":
            return _or_text(["number", "boolean"], f"{_NUMBER}|{_FLAG}", "a number")
        case "starts":
            text = _or_text(["integer"], f"episode|{_NUMBER}", '"episode" or a whole number')
            return text | {"minimum": 1, "examples": ["episode"]}
        case "priority":
            return _priority()
    return {}


# The next three read a value as buffers.py does. With "anyOf" in place of "if", editors would blame the wrong key.


def _priority() -> JsonSchema:
    """One tree's settings, or several trees by name."""
    tree = _section(PrioritySettings)
    return {
        "properties": tree["properties"],
        "if": {"additionalProperties": {"type": "object"}},
        "then": {"additionalProperties": tree},
        "else": {"properties": dict.fromkeys(tree["properties"], True), "additionalProperties": False},
    }


def _field() -> JsonSchema:
    """A leaf, or a list or mapping of fields. A mapping is a leaf if it gives one of a leaf's keys a plain value."""
    keys = FieldSettings.model_fields
    return _dtype() | {
        "type": ["string", "object", "array"],
        "items": _FIELD,
        "minItems": 1,
        "minProperties": 1,
        "properties": {key: {"description": field.description} for key, field in keys.items()},  # to be offered
        "if": {"properties": {key: {"type": "object"} for key in keys}},
        "then": {"additionalProperties": _FIELD},
        "else": _LEAF,
    }


def _leaf() -> JsonSchema:
    """A dtype alone, or a mapping of a field's settings."""
    return _section(FieldSettings) | _dtype() | {"type": ["string", "object"]}


def _dtype() -> JsonSchema:
    return _or_text([], _DTYPE, "a dtype, such as bool, uint8, int64 or float32") | {"examples": _USUAL_DTYPES}


def _or_text(types: list[str], pattern: str, expected: str) -> JsonSchema:
    """These types, or text of this pattern. Editors show the message in place of the pattern."""
    return {"type": [*types, "string"], "pattern": f"^({pattern})$", "patternErrorMessage": f"Expected {expected}."}


def _or_nothing(schema: JsonSchema) -> JsonSchema:
    """Also a key with no value, or with Python's None, which is text to an editor."""
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], None, "None"]}
    if "string" not in schema["type"]:
        schema = schema | _or_text(schema["type"], "None", "a list" if "items" in schema else "a mapping")
    elif "pattern" in schema:
        schema = schema | {"pattern": schema["pattern"] + "|^None$"}
    return schema | {"type": [*schema["type"], "null"]}
