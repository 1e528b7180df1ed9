"""A layer that plays the repository extension, for a server that does not advertise it."""

from conformance_runner.faulty.calls import INDEX, LOAD, MODEL_READY, SERVER_METADATA, UNLOAD
from kserve_v2_conformance.wires.base import HTTP


def repository_of(names):
    def layer(call):
        unloaded = call.memory.setdefault("unloaded", set())
        if any(map(call.is_for, SERVER_METADATA)):
            reply = call.forward()
            reply["extensions"] = [*reply["extensions"], "model_repository"]
            return reply
        if any(map(call.is_for, INDEX)):
            entries = [
                {"name": name, "state": "UNAVAILABLE" if name in unloaded else "READY"}
                for name in names
                if not (call["ready"] and name in unloaded)
            ]
            return call.answer(entries if call.transport == HTTP else {"models": entries})
        if any(map(call.is_for, UNLOAD)):
            unloaded.add(call.model)
            return call.answer({})
        if any(map(call.is_for, LOAD)):
            unloaded.discard(call.model)
            return call.answer({})
        if any(map(call.is_for, MODEL_READY)) and call.model in unloaded:
            return call.say(False)
        return None

    return layer
