"""Calls a model with each of KServe's clients, and prints what they got.

Usage: clients.py HTTP_ADDRESS GRPC_ADDRESS MODEL ROWS_AS_JSON
"""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

http, grpc, model, rows = *sys.argv[1:4], json.loads(sys.argv[4])
url = f"http://{http}"


def request(binary):
    tensor = InferInput("input-0", list(np.shape(rows)), "FP64")
    tensor.set_data_from_numpy(np.array(rows), binary_data=binary)
    return InferRequest(model, [tensor], parameters={"binary_data_output": binary})


def plain(reply):
    return {"id": reply.id, **{each.name: each.as_numpy().tolist() for each in reply.outputs}}


async def health(client, *place):
    calls = (client.is_server_live(*place), client.is_server_ready(*place))
    return await asyncio.gather(*calls, client.is_model_ready(*place, model))


async def main():
    got = {}
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        # It has no readiness call for a v1 server.
        got["v1 health"] = [await client.is_server_live(url)]
        got["v1 health"].append(await client.is_model_ready(url, model))
        got["v1"] = await client.infer(url, {"instances": rows}, model)
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        got["v2 health"] = await health(client, url)
        got["json"] = plain(await client.infer(url, request(False), model))
        got["binary"] = plain(await client.infer(url, request(True), model))
    async with InferenceGRPCClient(grpc) as client:
        got["grpc health"] = await health(client)
        got["typed"] = plain(await client.infer(request(False)))
        got["raw"] = plain(await client.infer(request(True)))
    print(json.dumps(got))


asyncio.run(main())
