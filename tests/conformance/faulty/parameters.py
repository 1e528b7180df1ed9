"""Reads and edits the parameters of a request, an input or an output, on either transport."""

_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param"}


def parameters_of(holder):
    if isinstance(holder, dict):
        return dict(holder.get("parameters", {}))
    return {k: getattr(v, v.WhichOneof("parameter_choice")) for k, v in holder.parameters.items()}


def set_parameters(holder, **changes):
    """None takes a parameter away."""
    given = holder.setdefault("parameters", {}) if isinstance(holder, dict) else holder.parameters
    for name, value in changes.items():
        if name in given:
            del given[name]
        if value is not None and isinstance(given, dict):
            given[name] = value
        elif value is not None:
            setattr(given[name], _FIELDS[type(value)], value)
