import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import hdsr_core
from hdsr_core.analysis import estimate_effects
from hdsr_core.analysis.networks.effects import adjust_holm
from hdsr_core.analysis.networks.mixed_model import fit_scalar_model
from hdsr_core.cli import main
from hdsr_core.errors import DataError, OptionError

IS_ODD = np.arange(80) % 2 == 1


def get_significant_effects(table):
    return set(table.index[table["p_adjusted"] < 0.05])


def test_edges_levels_and_noise_are_told_apart(simulate_var, fit_untrained):
    age = np.random.default_rng(1).uniform(20, 60, 80)
    transitions = np.tile(0.3 * np.eye(2), (80, 1, 1))
    transitions[:, 1, 0] = 0.01 * (age - 40)
    x = simulate_var(transitions, 100, np.where(IS_ODD[:, None, None], np.diag([1, 1.8]), np.eye(2)))
    x[IS_ODD, :, 0] += 2
    age[5] = np.nan
    labels = {"group": np.where(IS_ODD, "patient", "control"), "age": age, "smokes": np.arange(80) < 30}
    model = fit_untrained(hdsr_core.Cohort.from_arrays(x, labels=labels), covariates=list(labels))
    table = estimate_effects(model)
    expected = {
        ("group[patient]", "level", "x0", "x0"): 2,
        ("group[patient]", "noise", "x1", "x1"): np.log(1.8),
        ("age", "temporal", "x1", "x0"): 0.01,
    }
    assert get_significant_effects(table) == set(expected)
    np.testing.assert_allclose(table.loc[list(expected), "estimate"], list(expected.values()), rtol=0.2)
    assert len(table.loc["smokes", "temporal"]) == 4
    assert hdsr_core.build(**model.settings).config.covariates == tuple(labels)
    with pytest.raises(DataError, match="lack the covariates"):
        estimate_effects(model.infer(x[:3]))


@pytest.mark.parametrize("flags", [["--subject", "id,phase"], []], ids=["subject_column", "trial_column"])
def test_visits_in_a_long_file_are_paired(simulate_var, tmp_path, flags):
    """People's levels differ by 20 times the effect, which only a comparison within each person finds."""
    x = simulate_var(np.full((40, 1, 1), 0.3), 60, seed=2)[..., 0].reshape(20, 2, 60)
    x += np.random.default_rng(1).normal(0, 10, (20, 1, 1)) + np.array([[0.5], [0]])
    index = pd.MultiIndex.from_product([range(20), ["post", "pre"], range(60)], names=["id", "phase", "day"])
    pd.DataFrame({"mood": x.ravel()}, index).to_csv(tmp_path / "diary.csv")
    fit_flags = ["--trainer", "gtf,dynamics=stochastic,updates=1", "--no-check", "--no-report", "--covariates", "phase"]
    CliRunner().invoke(main, ["fit", str(tmp_path / "diary.csv"), "--out", str(tmp_path / "out"), *flags, *fit_flags])
    result = CliRunner().invoke(main, ["effects", str(tmp_path / "out" / "model.hdsr")])
    table = pd.read_csv(io.StringIO(result.stdout), index_col=[0, 1, 2, 3])
    assert get_significant_effects(table) == {("phase[pre]", "level", "mood", "mood")}
    paired = stats.ttest_rel(x[:, 1].mean(1), x[:, 0].mean(1))
    level = table.xs("level", level="kind").iloc[0]
    np.testing.assert_allclose(level[["lower", "upper"]], paired.confidence_interval(), rtol=1e-3)


def test_repeated_visits_count_once():
    values = np.random.default_rng(0).standard_normal(12)
    design = np.column_stack([np.ones(12), np.arange(12) % 2])
    person_ids = np.repeat(np.arange(12), 3)
    precisions = np.full(36, 100.0)
    estimate = fit_scalar_model(design[person_ids], values[person_ids], precisions).estimate_fixed_effects(
        person_ids, precisions
    )
    assert estimate.compute_p_values()[1, 0] == pytest.approx(stats.ttest_ind(values[::2], values[1::2]).pvalue)


def test_holm_adjustment_is_monotone_and_skips_nan():
    np.testing.assert_allclose(adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])), [0.09, np.nan, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (["agee"], "did you mean 'age'"),
        (["x0"], "--subject subject,x0"),
        (["site"], "has 1 level"),
        (["dose"], "'dose' is constant"),
        (["age", "months"], "'age', 'months' are collinear"),
        (["rare"], "need at least 3"),
    ],
)
def test_unusable_covariates_are_refused_before_training(covariates, message):
    age = np.arange(6.0)
    labels = {
        "age": age,
        "months": 12 * age,
        "site": ["a"] * 6,
        "dose": [1] * 6,
        "rare": np.where(age < 2, age, np.nan),
    }
    cohort = hdsr_core.Cohort.from_arrays(np.random.default_rng(0).normal(size=(6, 20, 1)), labels=labels)
    with pytest.raises(DataError, match=message):
        hdsr_core.build(covariates=covariates).fit(cohort)


@pytest.mark.parametrize("covariates", [[1], {"age": [1, 2]}, ["age", "age"]])
def test_covariates_must_be_distinct_names(covariates):
    with pytest.raises(OptionError, match="`covariates`"):
        hdsr_core.build(covariates=covariates)
