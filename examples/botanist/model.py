"""A chain of two models: `iris` names a flower's species, and `greeter` then greets it."""

from dataclasses import dataclass

from kserve_v2 import ServerHandle


@dataclass
class Finding:
    species: str
    chance: float
    greeting: str


def predict(
    server: ServerHandle,
    sepal_length: float = 5.1,
    sepal_width: float = 3.5,
    petal_length: float = 1.4,
    petal_width: float = 0.2,
) -> Finding:
    row = [sepal_length, sepal_width, petal_length, petal_width]
    iris = server.infer("iris", {"input": [row]}, outputs=["predict", "predict_proba"]).outputs
    greeter = server.infer("greeter", {"name": iris["predict"]}).outputs
    return Finding(
        species=iris["predict"][0].decode(),
        chance=round(iris["predict_proba"].max(), 2),
        greeting=greeter["greeting"][0].decode(),
    )
