"""Fits the scikit-learn and ONNX examples, on data sets that come with scikit-learn.

Usage: python examples/prepare.py [DIR]
"""

import argparse
import shutil
from pathlib import Path

import joblib
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

HERE = Path(__file__).resolve().parent


def write_iris(file: Path) -> None:
    """Names an iris's species from four measurements in centimetres."""
    iris = load_iris()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    joblib.dump(pipeline.fit(iris.data, iris.target_names[iris.target]), file)


def write_digits(file: Path) -> None:
    """Reads a digit from an 8 by 8 image whose pixels run from 0 to 16."""
    digits = load_digits()
    fitted = LogisticRegression(max_iter=500).fit(digits.data / 16, digits.target)
    weights = {"weights": fitted.coef_.T / 16, "bias": fitted.intercept_}
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"]),
            helper.make_node("Gemm", ["pixels", "weights", "bias"], ["scores"]),
            helper.make_node("ArgMax", ["scores"], ["digit"], axis=1, keepdims=0),
            helper.make_node("Softmax", ["scores"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 8, 8])],
        [
            helper.make_tensor_value_info("digit", TensorProto.INT64, ["N"]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["N", 10]),
        ],
        [numpy_helper.from_array(each.astype(np.float32), name) for name, each in weights.items()],
    )
    # Old versions on purpose: the onnx package's defaults can be ahead of ONNX Runtime.
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, file)
    three = digits.images[3].astype(int).tolist()
    file.with_name("model.toml").write_text(f"[example]\nimage = [{three}]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the example models.")
    parser.add_argument("folder", nargs="?", type=Path, default=HERE, help="default: examples/")
    folder = parser.parse_args().folder.resolve()
    for name, write in (("iris/model.joblib", write_iris), ("digits/model.onnx", write_digits)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name)
    for name in ("botanist", "greeter") if folder != HERE else ():
        shutil.copytree(HERE / name, folder / name, dirs_exist_ok=True)
    print(f"The example models are in {folder}")


if __name__ == "__main__":
    main()
