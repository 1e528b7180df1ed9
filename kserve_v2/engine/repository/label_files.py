"""Reads `output_labels` of `model.toml`, and the files that it names."""

import json
from pathlib import Path
from typing import Any

from kserve_v2.protocol.errors import LoadError, quoted
from kserve_v2.system.text_files import read_text

_FORMS = 'output_labels must be a list like ["cat", "dog"], a file\'s name, or a table of those'


def read_labels(given: Any, folder: Path) -> dict[str, list[str]]:
    """By output. Labels that name no output are under the empty name."""
    by_output = given if isinstance(given, dict) else {"": given}
    labels = {}
    for output, each in by_output.items():
        values = _in_file(folder / each) if isinstance(each, str) else each
        if not (isinstance(values, list) and values and {*map(type, values)} <= {str, int}):
            raise LoadError(f"{_FORMS} by output; {quoted(each)} gives no such list")
        labels[output] = list(map(str, values))
    return labels


def _in_file(file: Path) -> Any:
    text = read_text(file)
    if file.suffix.lower() != ".json":
        return [label for line in text.split("\n") if (label := line.strip())]
    try:
        found = json.loads(text)
    except ValueError as error:
        raise LoadError(f"{file} is not valid JSON: {error}") from None
    return [found.get(str(n)) for n in range(len(found))] if isinstance(found, dict) else found
