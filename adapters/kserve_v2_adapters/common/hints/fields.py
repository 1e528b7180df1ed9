"""What a parameter or a result is as a tensor, going by the JSON schema of its type hint."""

from dataclasses import dataclass, replace
from typing import Any

from kserve_v2 import Datatype, TensorSpec

Schema = dict[str, Any]
NUMBERS = {"integer": Datatype.INT64, "number": Datatype.FP64, "boolean": Datatype.BOOL}
_JSON_KINDS = ("any", "object", "json", "dataframe")
# What a form needs to know of a field. The rest are named as they are here, or are "json".
_SHOWN_KINDS = {"string": "text", "bytes": "file", "tensor": "array", "dataframe": "table"}
_FILE = {"type": "string", "format": "binary"}
_MOST_DEPTH = 8  # A hint may be a list of itself.


@dataclass(frozen=True)
class Field:
    name: str
    # One of NUMBERS or _JSON_KINDS, or "string", "bytes", "file", "image" or "tensor".
    kind: str
    depth: int  # how many lists are around it
    schema: Schema
    optional: bool
    described: Schema  # in standard JSON Schema, with its lists, its default and no references

    @property
    def is_json(self) -> bool:
        return self.kind in _JSON_KINDS

    @property
    def datatype(self) -> Datatype | None:
        """None for an array whose hint gives none."""
        if self.kind != "tensor":
            return NUMBERS.get(self.kind, Datatype.BYTES)
        try:
            return Datatype.of(self.schema["dtype"])
        except (KeyError, TypeError, ValueError):
            return None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None for an array whose hint gives none."""
        lists = (-1,) * self.depth
        if self.kind == "tensor":
            return (*lists, *self.schema["shape"]) if "shape" in self.schema else None
        return lists or ((-1,) if self.kind == "dataframe" else (1,))

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(
            self.name,
            self.datatype or Datatype.FP32,
            self.shape or (-1,),
            optional=self.optional,
            json=self.is_json,
            untyped=self.datatype is None or self.shape is None,
        )

    @property
    def described_spec(self) -> TensorSpec:
        kind = "json" if self.is_json and self.kind != "dataframe" else self.kind
        return replace(self.spec, schema=self.described | {"x-kind": _SHOWN_KINDS.get(kind, kind)})

    def without_guesses(self) -> "Field":
        return replace(self, kind="json") if self.kind == "any" else self


def whole(name: str, schema: Schema, optional: bool = False) -> Field:
    return _field(name, schema, schema.get("$defs", {}), optional)


def properties(schema: Schema) -> list[Field]:
    definitions = schema.get("$defs", {})
    schema = _plain(schema, definitions)
    return [
        _field(name, each, definitions, name not in schema.get("required", ()))
        for name, each in schema.get("properties", {}).items()
    ]


def _field(name: str, schema: Schema, definitions: Schema, optional: bool) -> Field:
    described = _standard(schema, definitions, ())
    schema, depth = _plain(schema, definitions), 0
    while schema.get("type") == "array" and "prefixItems" not in schema and depth < _MOST_DEPTH:
        schema, depth = _plain(schema.get("items", {}), definitions), depth + 1
    kind = _kind(schema)
    if (depth > 1 and kind in _JSON_KINDS) or (depth and kind == "dataframe"):
        kind, depth = "json", 1
    return Field(name, kind, depth, schema, optional, described)


def _standard(schema: Any, definitions: Schema, within: tuple[str, ...]) -> Any:
    """`within` names the definitions that are being written out, since one may hold itself."""
    if not isinstance(schema, dict):
        return schema
    if reference := schema.get("$ref"):
        name, beside = (
            reference.rpartition("/")[2],
            {k: schema[k] for k in schema.keys() - {"$ref"}},
        )
        found = {} if name in within else definitions.get(name, {})
        return _standard(found | beside, definitions, (*within, name))
    notes = {key: schema[key] for key in ("description", "default", "examples") if key in schema}
    match _kind(schema):
        case "image":
            return _FILE | {"contentMediaType": "image/*"} | notes
        case "tensor":
            return {"type": "array"} | notes
        case "dataframe":
            return {"type": "array", "items": {"type": "object"}} | notes
    written = {key: each for key, each in schema.items() if key not in ("title", "$defs")}
    for key in written.keys() & {"items", "additionalProperties"}:
        written[key] = _standard(schema[key], definitions, within)
    for key in written.keys() & {"anyOf", "oneOf", "prefixItems"}:
        written[key] = [_standard(each, definitions, within) for each in schema[key]]
    if parts := schema.get("properties"):
        written["properties"] = {k: _standard(v, definitions, within) for k, v in parts.items()}
    return written


def _plain(schema: Schema, definitions: Schema) -> Schema:
    """Without a reference, or the choice of None."""
    choices = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if len(choices) == 1:
        schema = choices[0]
    found: Schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    return found


def _kind(schema: Schema) -> str:
    kind, form = str(schema.get("type", "")), schema.get("format")
    if schema.get("pil"):
        return "image"
    if kind == "string":
        # A caller gives a file's contents, and never its path.
        is_path = str(form).endswith("path")
        return "file" if is_path else "bytes" if form == "binary" else kind
    if kind in (*NUMBERS, "file", "tensor", "dataframe", "object"):
        return kind
    return "json" if kind or schema.keys() & {"anyOf", "oneOf", "enum"} else "any"
