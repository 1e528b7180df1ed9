import os
import time
from collections.abc import AsyncGenerator, Generator
from pathlib import Path
from typing import Annotated

import bentoml
import numpy as np
import pydantic
from bentoml.exceptions import NotFound
from bentoml.validators import DType, Shape
from parts import Counting, Scaler


class Order(pydantic.BaseModel):
    item: str
    count: int = pydantic.Field(gt=0)


class Bill(pydantic.BaseModel):
    total: float
    lines: list[str]
    extras: dict[str, int]


@bentoml.service
class Shop(Counting):
    scaler = bentoml.depends(Scaler)

    @bentoml.on_startup
    def open(self):
        self.price = 2.5

    @bentoml.api
    async def bill(self, order: Order, ctx: bentoml.Context, rush: bool = False) -> Bill:
        if order.item == "unicorn":
            raise NotFound("no unicorns")
        ctx.response.headers["x-served"] = ctx.request.headers.get("x-name", "nobody")
        if token := ctx.request.headers.get("authorization"):
            ctx.response.status_code = 201
            ctx.response.set_cookie("token", token)
        total = await self.scaler.to_async.scale(order.count * self.price)
        return Bill(total=total + rush, lines=[order.item] * 2, extras={"bumps": self.count})

    @bentoml.api(batchable=True, max_batch_size=4)
    def shout(self, texts: list[str]) -> list[str]:
        if "bad" in texts:
            raise ValueError("a bad word")
        deadline = time.monotonic() + 60
        while texts[0] == "wait" and time.monotonic() < deadline:
            Path(os.environ["GATE"] + ".reached").touch()
            if Path(os.environ["GATE"]).exists():
                break
            time.sleep(0.01)
        return [f"{text.upper()} of {len(texts)}" for text in texts]

    @bentoml.api
    def words(self, text: str) -> Generator[str, None, None]:
        for word in text.split():
            if word == "snap":
                raise ValueError("it snapped")
            yield word

    @bentoml.api
    async def sums(self, grid: np.ndarray) -> AsyncGenerator[int, None]:
        for row in grid:
            yield int(row.sum())

    @bentoml.api
    def mix(
        self,
        pairs: Annotated[np.ndarray, Shape((-1, 2)), DType("float32")],
        note: Path | None = None,
    ) -> np.ndarray:
        return pairs.sum(axis=1) + (len(note.read_bytes()) if note else 0)
