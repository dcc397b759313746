"""What the estimators of features share: their settings, and what they keep of a fit."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pacpair._apps.selection import Setting, read_settings
from pacpair._core.checks import require_count, require_non_negative
from pacpair.estimators._arguments import Data, Seed, generator, read_features
from pacpair.estimators._feature_map import FeatureMap, Outputs
from pacpair.estimators._linear import fit_linear
from pacpair.estimators._scaling import Matrix, Rows, Scaling
from pacpair.estimators._tasks import FeatureFit, ScorerInputs, Settings, Task


class FeatureModel(BaseEstimator):
    """An estimator that scales features and passes them through a linear map or a ReLU network.

    Attributes:
        nu_, penalty_: the choice.
        validation_: arrays `nu`, `penalty` and `score`, with one entry per candidate. Higher
            scores are better. They are NaN if the data was too small to validate.
        history_: arrays `risk`, `q_risk` and `kl` of the chosen fit, with one entry per epoch.
            Once a fit has converged or stopped, they repeat.
        center_, scale_, limit_: the scaling of each feature. z = (x - center) / scale up to
            ±limit, beyond which |z| grows as limit + ln(1 + excess).
        coefs_, intercepts_: the weights of each layer, which act on z, and the hidden biases.
    """

    def __init__(
        self,
        *,
        nu: Setting = "auto",
        penalty: Setting = "auto",
        hidden_layer_sizes: Sequence[int] | str = (),
        attack_radius: float = 0.0,
        robust: bool = True,
        epochs: int = 32,
        random_state: Seed = None,
    ) -> None:
        self.nu = nu
        self.penalty = penalty
        self.hidden_layer_sizes = hidden_layer_sizes
        self.attack_radius = attack_radius
        self.robust = robust
        self.epochs = epochs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "suspicion_")

    def _settings(self) -> Settings:
        nus, penalties = read_settings(self.nu, self.penalty)
        require_count("epochs", self.epochs)
        require_non_negative("attack_radius", self.attack_radius)
        return Settings(nus, penalties, self.epochs, self.robust, self.attack_radius)

    def _widths(self, names: str = "") -> list[int]:
        """Of the hidden layers. `names` says what else the estimator would have taken."""
        if isinstance(given := self.hidden_layer_sizes, str):
            raise ValueError(f"hidden_layer_sizes must be {names}a list of widths; got {given!r}")
        widths = np.ravel(given).tolist()
        for width in widths:
            require_count("a hidden layer's size", width)
        return widths

    def _keep(self, fit: FeatureFit) -> None:
        self.center_, self.scale_, self.limit_ = fit.map.scaling
        self.coefs_, self.intercepts_ = list(fit.map.weights), list(fit.map.biases)
        self.nu_, self.penalty_ = float(fit.chosen.nu), float(fit.chosen.penalty)
        table = np.array([each[:3] for each in fit.candidates], float)
        self.validation_ = dict(zip(("nu", "penalty", "score"), table.T, strict=True))
        self.history_ = {
            name: np.pad(values, (0, max(self.epochs - len(values), 0)), "edge")
            for name, values in fit.history.items()
        }

    @property
    def _map(self) -> FeatureMap:
        scaling = Scaling(self.center_, self.scale_, self.limit_)
        return FeatureMap(scaling, self.coefs_, self.intercepts_)

    def _outputs(self, X: Data) -> Outputs:
        x = self._read(X)  # first, as it explains a model that is not fitted
        return self._map(x)

    def _read(self, X: Data) -> Matrix:
        check_is_fitted(self)
        return read_features(self, X)


class FeatureScorer(FeatureModel):
    """A `FeatureModel` that gives each item one score.

    Attributes:
        network_share_: how much of the score comes from a network: 0 for a linear model, and
            between 0 and 1 for a blend.
    """

    _out_of_fold: Rows

    @property
    def coef_(self) -> Float[np.ndarray, " features"]:
        """A linear model's weight per unit of each raw feature. `coefs_[0]` is per spread."""
        if self.intercepts_:
            raise AttributeError("a network has no coef_; its layers are in coefs_")
        return self.coefs_[0][:, 0] / self.scale_

    def _fit(self, x: Matrix, task: Task) -> tuple[FeatureFit, ScorerInputs]:
        inputs = ScorerInputs.of(x, task, self._settings(), generator(self.random_state))
        name, settings = self.hidden_layer_sizes, inputs.settings
        # The networks are imported here, so that a linear fit does not wait for JAX.
        if isinstance(name, str) and name in ("auto", "network"):
            if settings.attack_radius:
                raise ValueError(f"attack_radius needs widths as hidden_layer_sizes, not {name!r}")
            from pacpair.estimators._nonlinear import fit_blend, fit_network

            fit = fit_blend(inputs) if name == "auto" else fit_network(inputs)
        elif (widths := self._widths("'auto', 'network' or ")) or settings.attack_radius:
            from pacpair.estimators._nonlinear import fit_mlp

            fit = fit_mlp(inputs, widths)
        else:
            fit = fit_linear(inputs)
        self._keep(fit)
        self.network_share_ = fit.network_share
        return fit, inputs


def out_of_fold(model: FeatureScorer) -> Float[np.ndarray, " rows"]:
    """A fitted scorer's score of each training row, from the fold that held the row out.

    Rows that validation did not take, of a very large set or a tiny one, have the model's own.
    """
    return model._out_of_fold
