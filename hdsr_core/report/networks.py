"""The report's sections on the population's networks, and on the effects of covariates."""

from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from hdsr_core import analysis
from hdsr_core.errors import HDSRError
from hdsr_core.estimator import Estimator

MIN_NETWORK_SAMPLES = 30
MAX_NETWORK_CHANNELS = 16
MAX_NETWORK_SUBJECTS = 20_000
MAX_LISTED_ROWS = 12
MIN_LISTED_EFFECTS = 5
SIGNIFICANCE_LEVEL = 0.05

_SATURATING_EDGE = 0.4
"""A standardised edge of this size has the strongest colour."""


class Cell(NamedTuple):
    """One edge of a matrix. `intensity` is from -1 to 1, and 0 if the interval includes 0."""

    estimate: float
    lower: float
    upper: float
    intensity: float


@attrs.frozen(kw_only=True, eq=False)
class NetworkSection:
    """The data of the section.

    Attributes:
        matrices: The cells of each kind of network that the data determine, by `to` and then by `from`.
        strongest_edges: The largest temporal edges whose interval excludes 0.
        interval: With exact times, the lag of the networks, in the data's time unit.
        omission: Why there is no matrix, or "".
    """

    matrices: dict[str, list[list[Cell]]] = attrs.field(factory=dict)
    strongest_edges: pd.DataFrame = attrs.field(factory=pd.DataFrame)
    interval: float | None = None
    omission: str = ""


@attrs.frozen(kw_only=True, eq=False)
class EffectSection:
    """The data of the section.

    Attributes:
        counts: By covariate and kind, the number of effects that are `significant`, and that were `tested`.
        clearest: The rows of `estimate_effects` with the lowest p-values.
        omission: Why there are no effects, or "".
    """

    counts: pd.DataFrame = attrs.field(factory=pd.DataFrame)
    clearest: pd.DataFrame = attrs.field(factory=pd.DataFrame)
    omission: str = ""


def build_network_section(model: Estimator, *, anonymous: bool) -> NetworkSection:
    """Return the temporal and the contemporaneous network of the population, or the reason for their absence."""
    if _is_too_large(model):
        return NetworkSection(omission="The network is too large for this page; `hdsr network` lists it.")
    if model.fitted.own.observation_count.sum(0).max() < MIN_NETWORK_SAMPLES:
        return NetworkSection(omission=f"The data have fewer than {MIN_NETWORK_SAMPLES} samples.")
    kinds = ["temporal", "contemporaneous"] if len(model.channels) > 1 else ["temporal"]
    schema = model.fitted.schema
    interval = schema.dt if schema.sampling == "exact" else None
    try:
        networks = {kind: analysis.estimate_network(model, kind, lag=interval or 1) for kind in kinds}
    except HDSRError as error:
        return NetworkSection(omission=_describe_error(error, anonymous=anonymous))
    temporal = networks.pop("temporal")
    std = model.fitted.preprocessor.within_subject_std
    strengths = temporal["estimate"] * np.outer(1 / std, std).ravel()
    matrices = {"temporal": _build_matrix(temporal, strengths)}
    matrices |= {kind: _build_matrix(network, network["estimate"]) for kind, network in networks.items()}
    strongest = strengths[_excludes_zero(temporal)].abs().nlargest(MAX_LISTED_ROWS).index
    return NetworkSection(matrices=matrices, strongest_edges=temporal.loc[strongest], interval=interval)


def build_effect_section(model: Estimator, *, anonymous: bool) -> EffectSection | None:
    """Return the section, or None if `model` has no covariates. If `anonymous`, numbers replace their names."""
    if not model.fitted.model.config.covariates:
        return None
    if _is_too_large(model):
        return EffectSection(omission="There are too many effects for this page; `hdsr effects` lists them.")
    try:
        effects = analysis.estimate_effects(model).reset_index()
    except HDSRError as error:
        return EffectSection(omission=_describe_error(error, anonymous=anonymous))
    if anonymous:
        effects["covariate"] = [f"covariate {code + 1}" for code in effects["covariate"].factorize()[0]]
    effects["significant"] = effects["p_adjusted"] < SIGNIFICANCE_LEVEL
    effects["tested"] = effects["p"].notna()
    row_count = int(np.clip(effects["significant"].sum(), MIN_LISTED_EFFECTS, MAX_LISTED_ROWS))
    return EffectSection(
        counts=effects.groupby(["covariate", "kind"], sort=False)[["significant", "tested"]].sum(),
        clearest=effects[effects["tested"]].nsmallest(row_count, "p"),
    )


def _is_too_large(model: Estimator) -> bool:
    return len(model.channels) > MAX_NETWORK_CHANNELS or len(model.subjects) > MAX_NETWORK_SUBJECTS


def _describe_error(error: HDSRError, *, anonymous: bool) -> str:
    """Return the cause of `error`, unless the page is `anonymous`: it may quote ids and labels."""
    return "These data do not determine it." if anonymous else error.cause


def _excludes_zero(network: pd.DataFrame) -> pd.Series[bool]:
    return (network["lower"] > 0) | (network["upper"] < 0)


def _build_matrix(network: pd.DataFrame, strengths: pd.Series[float]) -> list[list[Cell]]:
    intensities = (strengths / _SATURATING_EDGE).clip(-1, 1).where(_excludes_zero(network), 0)
    table = network[["estimate", "lower", "upper"]].assign(intensity=intensities)
    return [list(map(Cell._make, rows.to_numpy())) for _, rows in table.groupby(level="to", sort=False)]
