"""What users pickled with a release still opens, and carries on as it would have.

Each release has pickles of estimators and of training in progress, in pickles/. Its folder in
releases/ has `objects.pickle`, with the other kinds of object, and `pickled.txt`, with every name
of pacpair that its pickles can hold. `python -m tests.releases` adds the current version's files.
"""

import io
import pickle
from importlib.metadata import version
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest

import pacpair
from pacpair import (
    _migrations,
    adversary,
    constraints,
    estimators,
    losses,
    metrics,
    models,
    online,
    pairs,
    sampling,
    theory,
    trust,
    workflows,
)
from pacpair.io import load_model
from pacpair.training import Trainer

FOLDER, RELEASES = Path(__file__).parent / "pickles", Path(__file__).parent / "releases"

X = np.sin(np.arange(120.0) ** 2).reshape(60, 2)
Y = (X[:, 0] > X[:, 1] - 0.3).astype(int)
SIDES = np.stack([np.arange(60) % 3, 3 + np.arange(60) % 2], axis=1)
LEARNER = online.Learner(buffer=online.RSx(5), step_size=online.InverseSqrt(0.3))
TRAINER = Trainer(sampler=sampling.Gibbs(), step_size=0.1, epochs=2, steps=5)
ITEM_TRAINER = Trainer(sampler=sampling.ItemGibbs(warmup=0), step_size=0.1, epochs=2, steps=5)
OPTIONS = pd.concat({"bus": pd.DataFrame(X[::2]), "car": pd.DataFrame(X[1::2])}, axis=1)


class Scaled(eqx.Module):
    weights: np.ndarray
    scale: float

    __setstate__ = _migrations.upgrading(
        lambda old: {name.replace("factor", "scale"): value for name, value in old.items()}
    )


def make():
    key, quick = jax.random.key(0), {"nu": 2.0, "penalty": 0.1, "random_state": 0}
    return {
        "ranker": estimators.PairwiseRanker(**quick).fit(X, Y),
        "preference": estimators.PreferenceModel(**quick).fit(X.reshape(30, 2, 2), Y[::2]),
        "board": estimators.Leaderboard(**quick).fit(SIDES, Y, np.arange(60) % 4),
        "metric": estimators.MetricLearner(**quick).fit(X, Y),
        "online": estimators.OnlineRanker(buffer_size=5, random_state=0).fit(X, Y),
        "stream": LEARNER.feed(LEARNER.init(key, models.Linear(2), X[0]), X, Y),
        "epoch": TRAINER.init(key, models.Linear(2), pairs.ranked(X, Y)),
    }


def make_since_0_2():
    key, quick = jax.random.key(0), {"nu": 2.0, "penalty": 0.1, "random_state": 0}
    source, time = pairs.ranked(X, Y), np.arange(60)
    return {
        "network": estimators.PairwiseRanker(hidden_layer_sizes=(3,), **quick).fit(X, Y),
        "options": estimators.PreferenceModel(constant=True, **quick).fit(OPTIONS, Y[::2]),
        "season": estimators.Leaderboard(half_life=30).fit(
            SIDES, np.where(time % 7, Y, 0.5), cluster=time // 2, time=time, covariates=X[:, 1:]
        ),
        "certified": theory.CertifiedStream(
            LEARNER, LEARNER.init(key, models.Linear(2), X[0])
        ).feed(X, Y),
        "trainer": ITEM_TRAINER,
        "items": ITEM_TRAINER.step(ITEM_TRAINER.init(key, models.Linear(2), source), source)[0],
        "models": [
            jax.tree.map(lambda leaf: leaf + 0.5, model)
            for model in (models.Bilinear(2), models.mahalanobis(2), models.Ratings(3))
        ],
        "covariates": models.WithCovariates(models.Metric(eqx.nn.Linear(2, 2, key=key))),
    }


def uses_since_0_2(saved):
    season, (bilinear, metric, ratings) = saved["season"], saved["models"]
    return [
        saved["ranker"].predict_proba(X),
        saved["network"].predict_proba(X),
        saved["options"].predict_proba(OPTIONS),
        saved["options"].constant_,
        season.predict_outcomes(SIDES, covariates=X[:, 1:]),
        season.chance_ahead(SIDES),
        season.ranks().astype(float),
        season.next_pairs(2)["gain"],
        season.timeline_,
        saved["online"].partial_fit(np.tile(X, (5, 1)), np.tile(Y, 5)).stream_bound().estimate,
        saved["certified"].feed(X, Y).bound().estimate,
        saved["trainer"].step(saved["items"], pairs.ranked(X, Y))[0].model.weights,
        [model.compare(model(X[1]), model(X[2])) for model in (bilinear, metric)],
        ratings(1),
        saved["covariates"](X[1]),
    ]


def uses(saved):
    return [
        saved["ranker"].predict(X),
        saved["ranker"].certify(X + 1, Y == 1).bound,
        saved["preference"].predict_proba(X.reshape(30, 2, 2)),
        saved["board"].ratings_.to_numpy(),
        saved["board"].voter_suspicion_.to_numpy(),
        saved["board"].predict_proba(SIDES),
        saved["metric"].transform(X),
        saved["online"].partial_fit(X, Y).predict(X),
        LEARNER.feed(saved["stream"], X, Y).average.weights,
        TRAINER.step(saved["epoch"], pairs.ranked(X, Y))[0].model.weights,
        *(uses_since_0_2(saved) if "network" in saved else ()),
    ]


SCORES, KEY = X @ [1.0, -0.5], jax.random.key(0)
WRONG = np.where(np.arange(60) % 9, Y, 1 - Y)
# A batch loss's scores, targets and mask.
BATCH = jax.device_put((SCORES[:8].reshape(2, 4), np.eye(2, 4), np.ones((2, 4), bool)))
ROWS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": ["x", "y", "z"] * 20, "label": Y})
VOTES = pd.DataFrame({"first": SIDES[:, 0], "second": SIDES[:, 1], "length": X[:, 1]})
VOTES["winner"] = np.where(Y, "first", "second")


def ranker():
    return eqx.tree_at(lambda model: model.weights, models.Linear(2), jax.numpy.array([1.0, -0.5]))


def risk(source, model=None, **settings):
    return metrics.risk(model or ranker(), source, **settings)


def run(source=None, **settings):
    source = pairs.all_pairs(X, Y) if source is None else source
    return pacpair.train(KEY, ranker(), source, epochs=2, steps=3, step_size=0.1, **settings)


def tilted(sampler):
    """Of the sampler's first epoch, since that depends on no draw."""
    history = run(pairs.positive_negative(X, Y), sampler=sampler).history
    return history.risk[0], history.q_risk[0], history.kl[0]


def cosine(second=None):
    return models.Cosine(models.mlp(KEY, 2, width=3, outputs=2), second)


def affine(params, x):
    """The pickles of 0.3.0 hold this function by its name, so it must keep it."""
    return params["w"] @ x


def mean_weight(model):
    return {"mean weight": jax.tree.leaves(model)[0].mean()}


def run_on_classes(sampler, **settings):
    source = pairs.same_class(X, WRONG)
    settings |= {"epochs": 2, "steps": 2, "step_size": 0.1, "batch_items": 8}
    return pacpair.train(KEY, cosine(), source, loss=losses.InfoNCE(), sampler=sampler, **settings)


def posterior_certificate():
    return theory.certify_posterior(
        KEY,
        X,
        Y == 1,
        fit_prior=lambda items, labels: ranker(),
        fit_posterior=lambda prior, items, labels, penalty: prior,
        error="ranking",
        draws=20,
    )


def caught():
    with pytest.raises(theory.AssumptionError) as found:
        theory.stability_bound(run(), pairs.ranked(X, Y), input_norm=2.0)
    return found.value


def saved_model(name):
    path = RELEASES / "0.2.0" / "models" / f"{name}.json"
    rows = path.with_suffix(".csv")  # the first is of items that never met, which now get no gap
    return lambda: load_model(path), lambda model: model.predict(rows)[1:]


# For each kind of object: how to make one, and numbers that it must keep giving. A new class
# gets a new kind, which the next release records.
OBJECTS = {
    "sources": (
        lambda: [
            pairs.ranked(X, Y, groups=np.arange(60) // 20, weights=1 + Y),
            pairs.all_pairs(X, Y).padded(),
            pairs.positive_negative(pairs.on_host(X), Y),
            pairs.listed(X, SIDES, Y, weights=1 + Y),
        ],
        lambda sources: [(risk(source), source.count()) for source in sources],
    ),
    "classes": (
        lambda: [pairs.same_class(X, Y), pairs.triplets(X, Y), pairs.neighbours(X, Y, SIDES)],
        lambda sources: [risk(source, models.mahalanobis(2)) for source in sources],
    ),
    "losses": (
        lambda: [
            losses.logistic,
            losses.hinge,
            losses.squared_hinge,
            losses.squared,
            losses.exponential,
            losses.sigmoid,
        ],
        lambda each: [risk(pairs.all_pairs(X, Y), loss=loss) for loss in each],
    ),
    "label gap": (losses.LabelGap, lambda loss: risk(pairs.ranked((X, Y), Y), loss=loss)),
    "thresholds": (
        lambda: losses.TwoThresholds(0.5, 2.0),
        lambda loss: risk(pairs.same_class(X, Y), models.mahalanobis(2), loss=loss),
    ),
    "network": (lambda: models.mlp(KEY, 2, width=3), lambda model: jax.vmap(model)(X)),
    "samplers": (
        lambda: [sampling.Uniform(), sampling.Gibbs(0.5, warmup=0), sampling.TopNegatives(0.3)],
        lambda each: [tilted(sampler) for sampler in each],
    ),
    "budget": (lambda: sampling.KLBudget(1.0), lambda q: run(sampler=q).history.risk[0]),
    "proportional": (
        lambda: [sampling.LossProportional(), sampling.GradientProportional()],
        lambda each: [tilted(sampler) for sampler in each],
    ),
    "attack": (
        lambda: adversary.InputAscent(0.2, steps=1, step_size=1e6),
        lambda attack: metrics.input_attack_error(ranker(), pairs.ranked(X, Y), attack),
    ),
    "constraints": (
        lambda: (constraints.Ball(0.5), constraints.L2(0.3)),
        lambda both: [*both[0](ranker()).weights, both[1](ranker())],
    ),
    "run": (
        lambda: run(sampler=sampling.Gibbs(), keep_draws=True, average=0.5),
        lambda run: [
            *run.model.weights,
            *run.history.risk,
            *theory.trajectory(run),
            trust.Trust.of(run, pairs.all_pairs(X, Y)).least_trusted(1).loss[0],
        ],
    ),
    "adversarial run": (
        lambda: run(adversary=adversary.WeightAscent(0.1), sampler=sampling.Gibbs()),
        lambda run: [*run.model.weights, *run.history.kl, run.status],
    ),
    "sweep": (
        lambda: pacpair.sweep(lambda key, a: a**2, {"a": [1.0, 2.0]}, seeds=2, progress=False),
        lambda result: result.to_frame().select_dtypes("float"),
    ),
    "trust": (
        # A pickle of a typed key opens in only some versions of JAX.
        lambda: trust.Trust(ranker(), pairs.ranked(X, Y), nu=1.0, key=jax.random.PRNGKey(0)),
        lambda found: [*found.least_trusted(2).loss, found.kl],
    ),
    "certificates": (
        lambda: [theory.certify_ranking(SCORES, Y), theory.compare_rankings(SCORES, X[:, 0], Y)],
        lambda both: [both[0].bound, both[0].effective_size, both[1].lower, both[1].upper],
    ),
    "gap": (
        lambda: theory.uniform_bound(ranker(), pairs.all_pairs(X, Y), radius=2.0, input_norm=2.0),
        lambda gap: [gap.bound, gap.is_vacuous],
    ),
    "stability": (
        lambda: theory.Stability(steps=3, step_size=0.1, lipschitz=1.0),
        lambda stability: stability.tail_constants(60),
    ),
    "error": (caught, lambda error: [isinstance(error, ValueError), len(str(error))]),
    "scorers": (
        lambda: (estimators.ndcg_scorer(5), estimators.tie_aware_accuracy),
        lambda both: [
            both[0](estimators.PairwiseRanker(random_state=0).fit(X, Y), X[:, ::-1] + X, Y),
            both[1](estimators.Leaderboard().fit(SIDES, Y), SIDES, Y),
        ],
    ),
    **{f"saved {name}": saved_model(name) for name in ("ranker", "preference", "ratings")},
    "fit": (
        lambda: workflows.fit(ROWS, model="linear"),
        lambda result: [
            *result.model.predict(ROWS),
            *result.suspects["suspicion"],
            result.certificate.bound,
        ],
    ),
    "rate": (
        lambda: workflows.rate(VOTES, covariate="length"),
        lambda result: [*result.ratings["rating"], len(result.report), len(result.summary)],
    ),
    "audit": (
        lambda: workflows.audit(ROWS, score="a"),
        lambda result: [*result.suspects["suspicion"], len(result.kept)],
    ),
    "certify": (
        lambda: workflows.certify(ROWS, label="label", score=["a", "b"]),
        lambda result: [result.difference.lower, result.difference.upper],
    ),
    "batch losses": (
        lambda: [losses.InfoNCE(0.3), losses.SupCon(0.2), losses.MultiSimilarity(3.0, 20.0, 0.4)],
        lambda each: [loss(*BATCH) for loss in each],
    ),
    "towers": (
        lambda: (
            cosine(models.Functional(affine, {"w": jax.numpy.array([[1.0, 2], [0, -1]])})),
            pairs.matched(X[:20], X[20:40], negatives=X[40:]),
        ),
        lambda both: risk(both[1], both[0]),
    ),
    "label posterior": (
        lambda: sampling.LabelPosterior([*Y[:9], *[None] * 51], labels=WRONG, nu=0.5),
        lambda sampler: [sampler.nu, *(run_on_classes(sampler).suspicion > 0)],
    ),
    "evaluated run": (
        lambda: run_on_classes(
            sampling.LabelPosterior(), evaluate=mean_weight, keep_best="mean weight"
        ),
        lambda run: [
            *run.model(X[1]),
            *run.history.metrics["mean weight"],
            *run.memory.confusion(WRONG)[1].ravel(),
        ],
    ),
    "means": (
        lambda: [theory.certify_mean(Y), theory.compare_means(Y, X[:, 0] > 0)],
        lambda both: [both[0].lower, both[0].bound, both[1].lower, both[1].upper],
    ),
    "posterior certificate": (
        posterior_certificate,
        lambda found: [found.bound, found.kl, *found.sample(KEY).weights],
    ),
    "residual head": (
        lambda: estimators.MetricLearner(hidden_layer_sizes=(3,), random_state=0).fit(X, Y),
        lambda learner: learner.transform(X[:3]),
    ),
}


def ids(path):
    return path.parent.name


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/pickled.txt")), ids=ids)
def test_pickle_finds_every_name_that_a_release_could_pickle(path):
    def is_found(name):
        try:
            pickle.Unpickler(io.BytesIO()).find_class(*name.split(":"))
        except (ImportError, AttributeError):
            return False
        return True

    assert not [name for name in path.read_text().split() if not is_found(name)]


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/objects.pickle")), ids=ids)
@pytest.mark.parametrize("kind", OBJECTS)
def test_an_object_of_a_release_gives_the_values_that_it_gave(path, kind):
    saved = pickle.loads(path.read_bytes())
    if kind not in saved:
        pytest.skip("this release had no such object")
    content, expected = saved[kind]
    found = OBJECTS[kind][1](pickle.loads(content))
    if (ids(path), kind) == ("0.2.0", "saved ratings"):  # it took an unknown name for average
        found, expected = found[1:], expected[1:]
    np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-4, atol=1e-5)


of_each_release = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.stem
)


@of_each_release
def test_pickles_of_a_release_still_work(path):
    content, expected = pickle.loads(path.read_bytes())
    saved = pickle.loads(content)
    results = uses(saved)
    # A bound may have become tighter since. Y's labels are two classes, as that release assumed.
    assert 0 < results.pop(1) <= expected.pop(1) + 0.01
    assert saved["metric"].certify(X + 1, Y).effective_size > 1
    for found, then in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, then, atol=1e-5)


@of_each_release
def test_pickled_estimators_still_recognise_their_training_rows(path):
    saved = pickle.loads(pickle.loads(path.read_bytes())[0])
    saved = saved["ranker"], saved["preference"], saved["board"]
    data = (X, Y), (X.reshape(30, 2, 2), Y[::2]), (SIDES, Y)
    for estimator, (x, y) in zip(saved, data, strict=True):
        for each in (estimator, pickle.loads(pickle.dumps(estimator))):
            with pytest.raises(ValueError, match="training set"):
                each.certify(x[::-1], y[::-1])
    # The same pairings with as many wins, but in other games, are new votes.
    assert saved[2].certify(SIDES, np.roll(Y, 1)).effective_size == 60


def test_an_equinox_module_is_upgraded_as_it_is_opened():
    old = Scaled(np.ones(2), 2.0)
    vars(old)["factor"] = vars(old).pop("scale")
    assert eqx.tree_equal(pickle.loads(pickle.dumps(old)), Scaled(np.ones(2), 2.0))


def record():
    content = pickle.dumps(make() | make_since_0_2())
    results = [np.array(result) for result in uses(pickle.loads(content))]
    with (FOLDER / f"{version('pacpair')}.pickle").open("xb") as file:
        pickle.dump((content, results), file)
    folder = RELEASES / version("pacpair")
    record_objects(folder)
    record_names(folder, content)


def record_objects(folder):
    contents = {kind: pickle.dumps(make_one()) for kind, (make_one, _) in OBJECTS.items()}
    results = {
        kind: (content, np.array(OBJECTS[kind][1](pickle.loads(content)), float))
        for kind, content in contents.items()
    }
    with (folder / "objects.pickle").open("xb") as file:
        pickle.dump(results, file)


def record_names(folder, content):
    """The public classes and functions, and whatever this release's pickles hold besides."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}:{name}")
            return super().find_class(module, name)

    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    for each in [content, *(content for content, _ in objects.values())]:
        Recorder(io.BytesIO(each)).load()
    for package in (getattr(pacpair, name) for name in pacpair.__all__):
        public = (getattr(package, name) for name in getattr(package, "__all__", ()))
        names |= {f"{p.__module__}:{p.__qualname__}" for p in public if hasattr(p, "__qualname__")}
    lines = [f"{name}\n" for name in sorted(names) if name.startswith("pacpair")]
    (folder / "pickled.txt").write_text("".join(lines))


def test_a_certify_result_of_0_2_still_prints_its_sentences():
    content, _ = pickle.loads((RELEASES / "0.2.0" / "objects.pickle").read_bytes())["certify"]
    result = pickle.loads(content)
    assert str(result).startswith(result.summary["result"])
    assert "of the pairs wrong" in str(result)
