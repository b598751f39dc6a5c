import attrs
import numpy as np
import pandas as pd
import pytest
import torch

import hdsr_core
from hdsr_core import Cohort, analysis


def build_lorenz_coefficients(rho):
    terms = {("x", "x"): -10, ("x", "y"): 10, ("y", "x"): rho, ("y", "y"): -1, ("y", "x*z"): -1}
    return pd.Series(terms | {("z", "z"): -8 / 3, ("z", "x*y"): 1})


def assert_lorenz_coefficients(table, rho):
    expected = build_lorenz_coefficients(rho)
    assert list(table.index) == list(expected.index)
    np.testing.assert_allclose(table["estimate"], expected, rtol=0.05)


def evaluate_equations(table, values, names):
    """Return the right-hand side of each of `names`, from the text of the terms and the variables' `values`."""
    sums = dict.fromkeys(names, 0.0)
    for (channel, term), estimate in table["estimate"].items():
        factors = [factor.partition("^") for factor in term.split("*") if factor != "1"]
        sums[channel] += estimate * np.prod([values[name] ** int(power or 1) for name, _, power in factors])
    return np.array(list(sums.values()))


def test_subject_has_the_true_terms_within_their_standard_errors(lorenz_field):
    table = analysis.estimate_coefficients(lorenz_field[0], "s0")
    assert (table.index.names, list(table.columns)) == (["channel", "term"], ["estimate", "standard_error"])
    assert_lorenz_coefficients(table, 28)
    z_scores = (table["estimate"] - build_lorenz_coefficients(28).to_numpy()) / table["standard_error"]
    assert 0.3 < z_scores.abs().max() < 4


def test_population_mean_has_the_standard_error_of_a_sample_of_subjects(lorenz_field):
    model, data = lorenz_field
    table = analysis.estimate_coefficients(model)
    assert_lorenz_coefficients(table, data.labels["rho"].mean())
    assert table.loc[("y", "x"), "standard_error"] == pytest.approx(data.labels["rho"].sem(), rel=0.3)


def test_inferred_and_virtual_subjects_have_equations(lorenz_field):
    model, _ = lorenz_field
    inferred = model.infer(hdsr_core.simulate("lorenz63", seed=1, steps=200, parameters={"rho": [45]}).train)
    table = analysis.estimate_coefficients(inferred, inferred.subjects[0])
    assert_lorenz_coefficients(table, 45)
    assert (table["standard_error"] > 0).all()
    pd.testing.assert_frame_equal(analysis.estimate_coefficients(inferred), analysis.estimate_coefficients(model))
    virtual_table = analysis.estimate_coefficients(model.at(inferred.features), inferred.subjects[0])
    np.testing.assert_allclose(virtual_table.loc[table.index, "estimate"], table["estimate"], rtol=0.01)
    assert virtual_table["standard_error"].isna().all()


def test_population_mean_accounts_for_each_subjects_standardisation(lorenz_field):
    model, data = lorenz_field
    centred_model = hdsr_core.build(**model.settings | {"preprocess": {"standardise": "centre"}})
    table = analysis.estimate_coefficients(centred_model.fit(data, check=False, progress=False))
    assert_lorenz_coefficients(table, data.labels["rho"].mean())


def test_shifted_linear_map_is_pruned_in_the_units_of_the_data():
    values = np.random.default_rng(0).normal(size=(4, 500, 2))
    for t in range(1, 500):
        values[:, t] += values[:, t - 1] @ [[-0.6, 0], [0.5, 0.7]]
    data = Cohort.from_arrays(values * [1, 10] + [100, 0], channels=["a", "1"], dt=0.25)
    options = {"name": "vector-field", "degree": 2, "discrete": True}
    model = hdsr_core.build(options, trainer={"dynamics": "stochastic"}).fit(data, check=False, progress=False)
    table = analysis.estimate_coefficients(model)
    assert list(table.index) == [("a", "1"), ("a", "a"), ("a", "`1`"), ("1", "`1`")]
    np.testing.assert_allclose(table["estimate"], [160, -0.6, 0.05, 0.7], rtol=0.15)
    assert analysis.format_equations(model).splitlines()[1].startswith("`1`[t+1] = 0.")


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("standardise", ["cohort", "subject"])
def test_equations_reproduce_the_step_of_a_field_trained_by_teacher_forcing(waves, discrete, standardise):
    rng = np.random.default_rng(0)
    values = waves(3, 120) * [3, 0.5] * rng.uniform(1, 2, (3, 1, 2)) + [2, 40] + rng.normal(size=(3, 1, 2))
    inputs = rng.normal(5, 2, (3, 120, 1))
    data = Cohort.from_arrays(values, channels=["a", "h1"], inputs=inputs, input_names=["u"], dt=0.1)
    model = hdsr_core.build(
        {
            "name": "vector-field",
            "degree": 3,
            "knots": 0,
            "centres": 0,
            "latent": 5,
            "substeps": 1,
            "discrete": discrete,
        },
        hier="linear",
        trainer={"name": "gtf", "dynamics": "deterministic", "updates": 4, "window": 4, "batch": 3},
        preprocess={"standardise": standardise, "stride": 2, "embed": 2, "lag": 3},
    ).fit(data, check=False, progress=False)
    table = analysis.estimate_coefficients(model, "1")
    assert table["standard_error"].isna().all()

    fitted = model.fitted
    names = ["a", "h1", "a[t-6]", "h1[t-6]", "h1_"]
    offset = np.append(np.tile(fitted.own.offset[1], 2), 0)
    scale = np.append(np.tile(fitted.own.scale[1], 2), 1)
    state = rng.uniform(-0.5, 0.5, 5)
    encoded_input = torch.tensor(fitted.preprocessor.encode_inputs(np.array([[[6.0]]]))).float()
    successor = fitted.build_rows([1]).step(torch.tensor(state).float()[None, None], encoded_input)[0, 0].numpy()

    def evaluate_field(point):
        return evaluate_equations(table, dict(zip(names, point, strict=True)) | {"u": 6.0}, names)

    start = offset + scale * state
    slopes = [evaluate_field(start)]
    for length in (0.1, 0.1, 0.2):  # one Runge-Kutta step of 2 samples
        slopes.append(evaluate_field(start + length * slopes[-1]))
    actual = slopes[0] if discrete else start + 0.2 * np.average(slopes, 0, [1, 2, 2, 1])
    assert abs(successor - state).max() > 1e-3
    np.testing.assert_allclose((actual - offset) / scale, successor, atol=2e-6)


def test_text_has_the_equations_and_the_share_of_other_terms(lorenz_field):
    model, _ = lorenz_field
    a, b, c = analysis.estimate_coefficients(model, "s0").loc["y", "estimate"].abs()
    lines = analysis.format_equations(model, "s0").splitlines()
    assert lines[0].startswith("dx/dt = -")
    assert lines[1] == f"dy/dt = {a:.4g} x - {b:.4g} y - {c:.4g} x*z"
    assert lines[3:] == ["Share of the field that is not polynomial: 0.0%"]


def test_field_of_bumps_alone_is_not_polynomial(waves):
    options = {"name": "vector-field", "latent": 2, "degree": 1, "knots": 4, "centres": 0}
    trainer = {"name": "gtf", "dynamics": "deterministic", "updates": 2, "window": 4, "batch": 2}
    model = hdsr_core.build(options, "linear", trainer=trainer).fit(waves(2, 60), check=False, progress=False)
    hierarchical = model.fitted.model
    weights = torch.nn.functional.pad(torch.full((2, 8), 1e-4), (3, 0))
    shared = {name: torch.zeros_like(value) for name, value in hierarchical.shared.items()}
    edited = attrs.evolve(hierarchical, initial={**hierarchical.initial, "model/W": weights}, shared=shared)
    noise_free = attrs.evolve(model.fitted.own, variance=np.zeros((2, 2)))  # so that states stay within the bounds
    edited_model = hdsr_core.Estimator(model.config, attrs.evolve(model.fitted, model=edited, own=noise_free))
    lines = analysis.format_equations(edited_model).splitlines()
    assert lines == ["dx0/dt = 0", "dx1/dt = 0", "Share of the field that is not polynomial: 100.0%"]


@pytest.mark.parametrize("function", [analysis.estimate_coefficients, analysis.format_equations])
def test_model_without_polynomial_terms_and_unknown_subject_are_rejected(function, oscillator_model, lorenz_field):
    with pytest.raises(hdsr_core.OptionError, match='model="vector-field"'):
        function(oscillator_model)
    with pytest.raises(hdsr_core.DataError, match="no subject 's99'"):
        function(lorenz_field[0], "s99")
