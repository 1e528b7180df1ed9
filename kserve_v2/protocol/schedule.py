"""The request parameters that are meant for the scheduler, and not for the model."""

from typing import Any, NamedTuple

from kserve_v2.protocol.errors import InvalidRequest, quoted

WANTS_END_MARK = "triton_enable_empty_final_response"
_MOST_ID_CHARACTERS = 1024


class Schedule(NamedTuple):
    priority: int = 0  # 1 is the most urgent; 0 is the model's default
    timeout: int = 0  # microseconds in the queue; 0 is the model's default
    sequence_id: int | str = 0  # 0 and "" mean none
    sequence_start: bool = False
    sequence_end: bool = False


UNSCHEDULED = Schedule()


def take_schedule(parameters: dict[str, Any]) -> Schedule:
    """Remove the reserved parameters, and return what they say."""
    parameters.pop(WANTS_END_MARK, None)
    taken = {}
    for key in list(parameters):
        if key in Schedule._fields:
            taken[key] = value = parameters.pop(key)
            if wanted := _fault(key, value):
                raise InvalidRequest(f'parameter "{key}" must be {wanted}, got {quoted(value)}')
        elif key.startswith("triton_"):
            raise InvalidRequest(
                f'parameter {quoted(key)}: names that start with "triton_" are reserved; rename it'
            )
    return Schedule(**taken) if taken else UNSCHEDULED


def _fault(key: str, value: object) -> str | None:
    if key in ("sequence_start", "sequence_end"):
        return None if type(value) is bool else "true or false"
    if type(value) is int and value >= 0:
        return None
    if key != "sequence_id":
        return "a whole number from 0"
    if type(value) is str and len(value) <= _MOST_ID_CHARACTERS:
        return None
    return f"a whole number from 0, or at most {_MOST_ID_CHARACTERS} characters of text"
