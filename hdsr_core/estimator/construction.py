"""`build` creates an `Estimator`, and `load` reads one from a model file."""

import os
from typing import Any

from hdsr_core.estimator.facade import Estimator
from hdsr_core.modeling.config import FitConfig
from hdsr_core.serialization.model_file import read_model


def build(
    model: Any = None,
    hier: Any = None,
    obs: Any = None,
    trainer: Any = None,
    features: int | None = None,
    drift: Any = None,
    preprocess: Any = None,
    *,
    preset: str | None = None,
    noise_features: Any = None,
    covariates: Any = None,
    likelihood: Any = None,
) -> Estimator:
    """Create an unfitted estimator. None, here and in any option, means "choose from the data".

    Each of the four components is a name, a mapping such as {"name": "shplrnn", "hidden": 150}, or an instance. The
    `partners` of a named component override the defaults of the other kinds: any one of "vector-field",
    "random-effects" and "kalman" brings the other two. With no component, `drift` or `preset`, the fit chooses among
    those three, the linear model "var", the latent read-out estimator and the defaults below.

    Args:
        model: The `DSRModel`, which defines the latent dynamics; by default "shplrnn".
        hier: The `Hierarchizer`, which maps a subject's features to its weights; by default "linear".
        obs: The `ObservationModel`, which maps latent states to channels; by default "identity".
        trainer: The `Trainer`, which defines the loss and its schedule; by default "gtf".
        features: The number of features per subject.
        drift: True, or the options of `Drift`, to let the features vary with time within each series.
        preprocess: The options of `Preprocess`.
        preset: "paper" starts from the published configuration; the other arguments override it.
        noise_features: Which of "size" and "burstiness" of the noise are reported as the last features. By default none
            if `features` is given, and otherwise those in which the subjects of a stochastic fit reliably differ.
        covariates: The names of the labels whose effects `analysis.estimate_effects` tests. They do not change the fit.
        likelihood: The `Likelihood` of all channels, or a mapping by channel, in which "*" stands for the others. By
            default each suits the channel's detected support. A declared one refuses values outside its support. One
            that is not Gaussian needs the linear or the latent read-out estimator.

    Returns:
        An `Estimator` on which to call `fit`.

    Raises:
        OptionError: If a name is unknown or a value is invalid.
    """
    components = {"model": model, "hier": hier, "obs": obs, "trainer": trainer}
    options = {"features": features, "noise_features": noise_features, "drift": drift, "preprocess": preprocess}
    config = FitConfig.from_settings(
        components | options | {"covariates": covariates, "likelihood": likelihood}, preset
    )
    config.validate_likelihoods()
    return Estimator(config)


def load(path: str | os.PathLike[str]) -> Estimator:
    """Read a model file. No code from the file is executed.

    Args:
        path: A file that `Estimator.save` wrote.

    Returns:
        The fitted `Estimator`.

    Raises:
        StorageError: If the file is missing, damaged or of a newer format.
        PluginError: If the model uses a component that is not installed.
    """
    return Estimator(*read_model(path))
