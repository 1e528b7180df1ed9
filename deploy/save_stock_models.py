# /// script
# dependencies = ["scikit-learn==1.5.2", "xgboost-cpu==2.1.4"]
# ///
"""Saves two tiny models as KServe's own images would need them, into the folder given.

Checking them with --install-requirements builds the environments that all such models use.
"""

import sys
from pathlib import Path

import joblib
import xgboost
from sklearn.linear_model import LogisticRegression

rows, labels = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
root = Path(sys.argv[1])
for name in ("sklearn", "xgboost"):
    (root / name).mkdir(parents=True)
joblib.dump(LogisticRegression().fit(rows, labels), root / "sklearn/model.joblib")
booster = xgboost.train({}, xgboost.DMatrix(rows, labels), 2)
(root / "xgboost/model.bst").write_bytes(booster.save_raw("deprecated"))
