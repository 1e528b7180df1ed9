"""Saves models in the folder that it is given, with TensorFlow's own answers in expected.json.

It is a program, so that the tests' process does not hold TensorFlow beside PyTorch.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

root = Path(sys.argv[1])
keras.utils.set_random_seed(0)
X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
ROWS = tf.TensorSpec([None, 3], tf.float32, "x")
expected = {"x": X}


def save(path, **signatures):
    module = tf.Module()
    module.functions = signatures
    tf.saved_model.save(module, root / path, signatures)


dense = keras.Sequential([keras.Input([3], name="x"), keras.layers.Dropout(0.5)])
dense.add(keras.layers.Dense(2, "softmax"))
dense.export(root / "dense/2", verbose=False)
dense.export(root / "triton/1/model.savedmodel", verbose=False)
(root / "sequential").mkdir()
dense.save(root / "sequential/model.keras")
expected["dense"] = dense.predict(X, verbose=0)
save("dense/1", serving_default=tf.function(lambda x: {"output_0": -x[:, :2]}, [ROWS]))

# The keys are not in sorted order, and differ from the layers' names.
given = {"size": keras.Input([3]), "code": keras.Input([], dtype="int32")}
joined = keras.layers.Concatenate()([given["size"], keras.layers.Embedding(9, 2)(given["code"])])
heads = [keras.layers.Dense(1, name="price")(joined), keras.layers.Dense(2, name="age")(joined)]
(root / "heads").mkdir()
(two_heads := keras.Model(given, heads)).save(root / "heads/model.keras")
price, age = two_heads({"size": X, "code": np.arange(6)})
expected["heads"] = {"price": price, "age": age}


@tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)])
def tag(image, key):
    return {"size": tf.strings.length(image) + key, "echo_bytes": image}


@tf.function(input_signature=[tf.TensorSpec([], tf.float64)])
def invert(key):
    return {"inverse": 1 / key}


save("several", serving_default=tag, invert=invert)
save("centred", serving_default=tf.function(lambda x: {"y": x - tf.reduce_mean(x, 0)}, [ROWS]))

with tf.Graph().as_default() as graph:
    tf.reduce_sum(tf.compat.v1.placeholder(tf.float32, [None, 3], "x"), 1, True, "total")
tf.io.write_graph(graph, f"{root}/frozen/1", "model.graphdef", as_text=False)

(root / "expected.json").write_text(json.dumps(expected, default=lambda a: np.array(a).tolist()))
