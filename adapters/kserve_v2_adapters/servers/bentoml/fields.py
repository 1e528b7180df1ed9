"""What a parameter or a result is as a tensor, going by the JSON schema of its type hint."""

from dataclasses import dataclass
from typing import Any

from kserve_v2 import Datatype, TensorSpec

Schema = dict[str, Any]
NUMBERS = {"integer": Datatype.INT64, "number": Datatype.FP64, "boolean": Datatype.BOOL}
_JSON_KINDS = ("any", "object", "json", "dataframe")
_MOST_DEPTH = 8  # A hint may be a list of itself.


@dataclass(frozen=True)
class Field:
    name: str
    # One of NUMBERS or _JSON_KINDS, or "string", "bytes", "file", "image" or "tensor".
    kind: str
    depth: int  # how many lists are around it
    schema: Schema
    optional: bool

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
    schema, depth = _plain(schema, definitions), 0
    while schema.get("type") == "array" and "prefixItems" not in schema and depth < _MOST_DEPTH:
        schema, depth = _plain(schema.get("items", {}), definitions), depth + 1
    kind = _kind(schema)
    if (depth > 1 and kind in _JSON_KINDS) or (depth and kind == "dataframe"):
        kind, depth = "json", 1
    return Field(name, kind, depth, schema, optional)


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
