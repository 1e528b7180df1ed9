"""Rewrites the output tensors of a reply, in whichever encoding they came."""

from kserve_v2_conformance.tensors import DATATYPES, Tensor, pack, unpack
from kserve_v2_conformance.wires.base import HTTP
from kserve_v2_conformance.wires.http import binary_size


def rewrite_outputs(reply, change):
    """`change` takes a Tensor and returns one."""
    (_rewrite_rest if reply.transport == HTTP else _rewrite_grpc)(reply, change)


def _rewrite_rest(reply, change):
    unread, reply.binary = reply.binary, b""
    for entry in reply["outputs"]:
        name, datatype, size = entry["name"], entry["datatype"], binary_size(entry)
        if size is None:
            values = [each.encode() if datatype == "BYTES" else each for each in entry["data"]]
        else:
            values, unread = unpack(name, datatype, unread[:size]), unread[size:]
        new = change(Tensor(name, datatype, entry["shape"], values))
        entry.update(name=new.name, datatype=new.datatype, shape=new.shape)
        if size is None:
            entry["data"] = [each.decode() if datatype == "BYTES" else each for each in new.values]
        else:
            raw = pack(new.datatype, new.values)
            entry["parameters"]["binary_data_size"] = len(raw)
            reply.binary += raw


def _rewrite_grpc(reply, change):
    raws = reply["raw_output_contents"]
    for index, entry in enumerate(reply["outputs"]):
        if raws:
            values = unpack(entry.name, entry.datatype, raws[index])
        else:
            values = list(getattr(entry.contents, DATATYPES[entry.datatype][1]))
        new = change(Tensor(entry.name, entry.datatype, list(entry.shape), values))
        entry.name, entry.datatype, entry.shape[:] = new.name, new.datatype, new.shape
        if raws:
            raws[index] = pack(new.datatype, new.values)
        else:
            entry.ClearField("contents")
            getattr(entry.contents, DATATYPES[new.datatype][1]).extend(new.values)
