"""Makes a copy of an estimator whose trees are walked by Treelite."""

import logging
from copy import copy
from typing import Any

from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.frameworks.sklearn.trees.comparison import compare
from kserve_v2_adapters.frameworks.sklearn.trees.ensembles import read_ensemble
from kserve_v2_adapters.frameworks.sklearn.trees.scorer import Scorer

log = logging.getLogger("kserve_v2.adapters")

_MOST_NODES = 5_000_000  # Treelite holds a copy of each.


def with_treelite(estimator: Any, label: object) -> tuple[Any, Scorer | None]:
    """The estimator to call, and its scorer if no step comes before the trees.

    It is the same estimator unless the copy has shown equal answers. `label` is for the log.
    """
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
    from sklearn.pipeline import Pipeline

    if type(estimator) is Pipeline:
        name, last = estimator.steps[-1]
        inner, _ = with_treelite(last, label)
        changes = {"steps": [*estimator.steps[:-1], (name, inner)]}
    elif type(estimator) in (GridSearchCV, RandomizedSearchCV):
        last = getattr(estimator, "best_estimator_", None)
        inner, _ = with_treelite(last, label)
        changes = {"best_estimator_": inner}
    else:
        try:
            return _stand_in(estimator, label)
        except Exception as error:  # Whatever went wrong, scikit-learn still has the answers.
            log.info("%s: Treelite is not used: %s", label, summary(error))
            return estimator, None
    return (estimator if inner is last else _changed(estimator, changes)), None


def _stand_in(estimator: Any, label: object) -> tuple[Any, Scorer | None]:
    if (ensemble := read_ensemble(estimator)) is None:
        return estimator, None
    if any(callable(getattr(type(estimator), name, None)) for name in vars(estimator)):
        raise ValueError("one of its methods has been replaced")
    if sum(len(tree.left) for tree in ensemble.trees) > _MOST_NODES:
        raise ValueError(f"it has more than {_MOST_NODES:,} nodes")
    # A forest's threads add their trees in whichever order they finish, which moves the last bit.
    original = _changed(estimator, {"n_jobs": 1} if hasattr(estimator, "n_jobs") else {})
    scorer = Scorer(original, ensemble)
    stand_in = _changed(original, {ensemble.method: scorer})
    compare(original, stand_in, ensemble, scorer)
    log.info("%s: Treelite walks the trees for up to %d rows a call", label, scorer.most_rows)
    return stand_in, scorer


def _changed(estimator: Any, attributes: dict[str, Any]) -> Any:
    changed = copy(estimator)
    vars(changed).update(attributes)
    return changed
