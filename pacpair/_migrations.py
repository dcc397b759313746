"""What users saved with earlier releases, in today's form: pickles, models and checkpoints.

A pickle names each class by the module that then held it, and holds the attributes that it then
had. `MOVED` says where those names are now, and a class whose attributes have changed since takes
its `__setstate__` from `upgrading`.

`import pacpair` loads this module, so whatever else it needs is looked up as a pickle is opened.
"""

import dataclasses
import importlib.machinery
import math
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Attributes = dict[str, Any]

# For each old module: today's modules, and the names that went to each. "Old=New" was also renamed.
# Paths are under `pacpair`. An old module that still exists takes `moved_from` as its __getattr__,
# and so does a package that has become one module.
MOVED: dict[str, dict[str, str]] = {
    "_archives": {"_core.archives": "DamagedArchive"},
    "_host": {"_core.host": "HostArray"},
    "_status": {"_core.status": "Status"},
    "estimators._scorers": {
        "estimators._ranker": "_QueryScorer _ndcg",
        "estimators": "ndcg_scorer",
    },
    "io._covariates": {"_apps.tables._votes": "Covariate"},
    "io._features": {"_apps.tables._features": "Column Encoding=FeatureEncoder FeatureEncoder"},
    "io._layouts": {"_apps.tables._layouts": "Layout=VoteColumns VoteColumns"},
    "io._saving": {"io": "save_model"},
    "losses": {
        "losses._margin": "_Logistic _entropy _exponential _exponential_constants "
        "_exponential_floor _hinge _hinge_constants _hinge_floor _logistic "
        "_logistic_constants _sigmoid _sigmoid_constants _sigmoid_floor "
        "_squared _squared_constants _squared_floor _squared_hinge"
    },
    "metrics._roc": {"metrics": "auc partial_auc"},
    "pairs._classes": {"pairs": "neighbours same_class triplets"},
    "pairs._listed": {"pairs": "listed"},
    "pairs._random": {"_core.draws": "Alias"},
    "pairs._ranking": {"pairs": "all_pairs positive_negative ranked"},
    "report._style": {"_core.style": "StyledFigure"},
    "sampling._budget": {"sampling": "KLBudget"},
    "sampling._item_gibbs": {"sampling._items": "ItemGibbs Verdict=ItemMemory item_losses"},
    "sampling._item_rule": {"sampling": "item_q"},
    "sampling._snapshot": {"sampling": "Snapshot"},
    "theory._asymptotic": {"theory": "asymptotic_interval"},
    "theory._differences": {"theory": "Difference compare_ndcg compare_rankings"},
    "theory._held_out": {
        "theory": "asymptotic_interval certify_comparisons certify_ndcg "
        "certify_pair_list certify_ranking certify_sampled_pairs"
    },
    "theory._premises": {"theory": "AssumptionError"},
    "theory._rates": {"theory": "excess_risk_rate regret_rate"},
    "theory._saddle": {"theory": "SaddleLoss"},
    "theory._sizes": {"theory": "comparisons_needed items_needed"},
    "theory._trajectory": {"theory": "Trajectory trajectory"},
    "theory._uniform": {"theory": "uniform_bound"},
    "training._records": {"training": "History Run State"},
    "training._train": {"training": "train"},
    "trust._survey": {"trust": "Normalised=_Normaliser Sums=_Sums Survey=_Passes"},
    "trust._trust": {"trust": "RankedPairs Trust"},
    "workflows._results": {"workflows": "AuditResult FitResult RateResult"},
}


def moved_from(module: str) -> Callable[[str], object]:
    """A module's `__getattr__`, which finds the names that pickles still seek there."""
    places = {
        name.split("=")[0]: f"pacpair.{today}:{name.split('=')[-1]}"
        for today, names in MOVED.get(module.removeprefix("pacpair."), {}).items()
        for name in names.split()
    }

    def find(name: str) -> object:
        if name == "__path__" and _was_package(module):  # or Python seeks no module under it
            return []
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(places[name])

    return find


def _was_package(module: str) -> bool:
    return any(f"pacpair.{old}".startswith(f"{module}.") for old in MOVED)


class _MovedModules:
    """The last of Python's finders. It stands in for the modules that are gone."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if not (name in (f"pacpair.{old}" for old in MOVED) or _was_package(name)):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # pyright: ignore[reportArgumentType]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_from(module.__name__)


def find_moved_modules() -> None:
    sys.meta_path.append(_MovedModules())  # pyright: ignore[reportArgumentType]


def upgrading(upgrade: Callable[[Attributes], Attributes]) -> Callable[..., None]:
    """A `__setstate__` for any class with a `__dict__`, Equinox's frozen modules among them.

    `upgrade` takes the attributes that any release pickled, and gives today's. It also meets
    today's own, in new pickles and in copies, and must leave those as they are.
    """

    def set_state(self: object, attributes: Attributes) -> None:
        vars(self).update(upgrade(attributes))

    return set_state


def model_document(document: dict[str, Any]) -> dict[str, Any]:
    """A model.json of any version, with the keys that versions 1 and 2 may lack."""
    if document["version"] not in (1, 2):
        return document
    if document["kind"] == "ratings":
        return {"groups": None, "covariates": []} | document
    plain_column = {"kind": None, "unit": None, "blanks": None, "span": None}
    columns = [plain_column | column for column in document["inputs"]["columns"]]
    inputs = document["inputs"] | {"columns": columns}
    plain = {"components": 1, "constant": 0, "calibration": None}
    return plain | {"skip": None, "unit_length": False} | document | {"inputs": inputs}


def certify_result(old: Attributes) -> Attributes:
    """Release 0.2.0 certified only rankings, of independent rows or groups."""
    read = {"cluster": None, "best": None, "unit": "row"} | old["summary"]["read"]
    return old | {
        "summary": {"measure": "misranking", "means": None} | old["summary"] | {"read": read}
    }


def spanned(old: Attributes) -> Attributes:
    return {"grades": None} | old


def trainer(old: Attributes) -> Attributes:
    return dict.fromkeys(["per_group", "evaluate", "keep_best", "devices"]) | old


def trust(old: Attributes) -> Attributes:
    return {"_passes" if name == "_survey" else name: value for name, value in old.items()}


def saved_scorer(old: Attributes) -> Attributes:
    new = {"encoder" if name == "encoding" else name: value for name, value in old.items()}
    return {"constant": 0.0, "calibration": None} | new


# The constants of release 0.2.0's `ItemGibbs`, which are fields now.
_ITEM_GIBBS_0_2 = {
    "sharpness": 2.0,
    "least_spread": 0.02,
    "clean_tolerance": 2.5,
    "noisy_tolerance": 0.3,
    "noisy_share": 1 / 7,
}


def item_gibbs(old: Attributes) -> Attributes:
    import numpy as np

    dtype = old["warmup"].dtype
    return {name: np.asarray(value, dtype) for name, value in _ITEM_GIBBS_0_2.items()} | old


def without_added_fields(inputs: object) -> object:
    """A run's inputs with only the arrays that release 0.2.0's checkpoints hashed.

    A field is left out only at the value that it then had, so other values still make another run.
    """
    import jax

    kind = pkgutil.resolve_name("pacpair.sampling:ItemGibbs")
    ascent = pkgutil.resolve_name("pacpair.adversary:WeightAscent")
    source = pkgutil.resolve_name("pacpair.pairs:Spanned")

    def as_released(node: Any) -> object:
        if isinstance(node, source):
            return dataclasses.replace(node, grades=None)
        if isinstance(node, ascent) and node.step_size is None:  # the paper's, then spelled out
            return dataclasses.replace(node, step_size=0.1)
        if not isinstance(node, kind):
            return node
        then = item_gibbs({"warmup": node.warmup})
        if any(getattr(node, name) != then[name] for name in _ITEM_GIBBS_0_2):
            return node
        kept = (
            field.name for field in dataclasses.fields(node) if field.name not in _ITEM_GIBBS_0_2
        )
        return [getattr(node, name) for name in kept]

    return jax.tree.map(
        as_released, inputs, is_leaf=lambda node: isinstance(node, kind | ascent | source)
    )


def checkpoint_layout(saved: dict[str, Any], state: Any, row: Any) -> tuple[Any, Any]:
    """A state and a row of history, with a leaf for each array that the checkpoint holds.

    Release 0.2.0 kept no float32 copies of narrow weights, and took `log_ratio` from larger tables.
    """
    import jax

    if f"state/{len(jax.tree.leaves(state)) - 1}" not in saved:
        of_w, of_v = state.optimizer_states
        of_w = of_w._replace(copies=jax.tree.map(lambda _: None, of_w.copies))
        state = state._replace(optimizer_states=(of_w, of_v))
    if f"history/{len(jax.tree.leaves(row))}" in saved:
        row = row._replace(log_ratio=row.risk)
    return state, row


def ranker(old: Attributes) -> Attributes:
    if "suspicion_" not in old:  # it was never fitted
        return old
    return {"calibration_": None, "_has_clusters": False} | old


def preference_model(old: Attributes) -> Attributes:
    fitted = {"constant_": 0.0, "_options": (), "_has_groups": False}
    return {"constant": "auto"} | (fitted if "suspicion_" in old else {}) | old


def metric_learner(old: Attributes) -> Attributes:
    """Release 0.1.0 kept no fingerprints, so its `certify` cannot recognise the training rows."""
    fitted = {"_seen": None, "skip_": None, "unit_length_": False}
    return fitted | old if "suspicion_" in old else old


def online_ranker(old: Attributes) -> Attributes:
    """One of release 0.1.0 keeps its scaling as it is, and its bound starts afresh."""
    if "_state" not in old or "_tally" in old:
        return old
    late = pkgutil.resolve_name("pacpair.estimators._late_features:LateFeatures").at([])
    tally = pkgutil.resolve_name("pacpair.theory:Tally").empty()
    return old | {"_late": late, "_tally": tally, "_tested": None}


def leaderboard(old: Attributes) -> Attributes:
    new = {"half_life": "auto", "repair": False} | old
    if "suspicion_" not in old or "_seen_checksum" in old:
        return new
    if "_checksum" in old:  # release 0.2.0
        new |= {"_seen_checksum": new.pop("_checksum"), "_checksum_of": _votes_checksum_0_2}
    else:  # release 0.1.0, which kept no covariance and no model of ties
        checksum = pkgutil.resolve_name("pacpair.estimators._fingerprints:checksum")
        new |= {
            "_seen_checksum": checksum(new.pop("_seen")),
            "half_life_": math.inf,
            "_freedom": (math.inf, math.inf),
            "_effects": (["advantage"], [old["advantage_"]], [math.nan]),
            "_covariates": [],
            "_coefficients": old["_strengths"][:0],
            "_blocs": [],
            **dict.fromkeys(["_covariance", "_ties", "_timeline"]),
        }
    return {"_cycles": [], "_is_replicated": True, "_ballots": None} | new


def _votes_checksum_0_2(first: Any, second: Any, advantages: Any, targets: Any) -> Any:
    """The hash by which a board of release 0.2.0 recognises its training votes."""
    keys = (first.astype("int64") << 32) + second
    values = (targets + math.pi * advantages).view("int64").byteswap()
    return pkgutil.resolve_name("pandas.util:hash_array")(keys ^ values * 7919).sum(keepdims=True)
