import io

import attrs
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import hdsr_core
from hdsr_core.analysis import estimate_network, plots
from hdsr_core.cli import main
from hdsr_core.errors import DataError, OptionError, StorageError

TRANSITION = np.array([[0.5, 0.0, -0.2], [0.3, 0.4, 0.0], [0.0, 0.0, 0.3]])
CORRELATION = 0.5 + 0.5 * np.eye(3)
PARTIAL_CORRELATION = np.where(np.eye(3), 1, 1 / 3)
CHANNELS = ["a$_$b", "y", "z"]  # drawing raises if the first is parsed as mathtext


def to_matrix(table, column="estimate"):
    return table[column].to_numpy().reshape(3, 3)


@pytest.fixture(scope="module")
def transitions():
    return TRANSITION + 0.12 * np.random.default_rng(1).standard_normal((150, 3, 1)).clip(-2.5, 2.5) * np.eye(3)


@pytest.fixture(scope="module")
def series(simulate_var, transitions):
    factor = np.linalg.cholesky(CORRELATION)
    levels = np.random.default_rng(2).standard_normal((150, 1, 3)) @ factor.T
    return simulate_var(transitions, 80, factor) + levels


@pytest.fixture(scope="module")
def model(fit_untrained, series):
    return fit_untrained(hdsr_core.Cohort.from_arrays(series, channels=CHANNELS))


def test_population_networks_match_the_truth(model, transitions):
    temporal = estimate_network(model, "temporal")
    assert temporal.index.names == ["to", "from"]
    np.testing.assert_allclose(to_matrix(temporal), transitions.mean(0), atol=0.03)
    inertia_sd = to_matrix(temporal, "between_subject_sd").diagonal().mean()
    assert inertia_sd == pytest.approx(transitions.std(0).diagonal().mean(), rel=0.1)
    two_steps = estimate_network(model, "temporal", lag=2)
    np.testing.assert_allclose(to_matrix(two_steps), (transitions @ transitions).mean(0), atol=0.04)
    np.testing.assert_allclose(to_matrix(estimate_network(model, "contemporaneous")), PARTIAL_CORRELATION, atol=0.03)


def test_subject_edges_beat_least_squares_and_cover(model, series, transitions):
    tables = [estimate_network(model, "temporal", name) for name in model.subjects]
    estimates, lower, upper = np.moveaxis([table.to_numpy()[::4] for table in tables], -1, 0)
    inertia = np.einsum("skk->sk", transitions)
    least_squares = [np.linalg.lstsq(np.c_[x[:-1], np.ones(79)], x[1:])[0].diagonal() for x in series]
    assert np.linalg.norm(estimates - inertia) < 0.85 * np.linalg.norm(least_squares - inertia)
    assert 0.92 <= np.mean((lower <= inertia) & (inertia <= upper)) <= 0.98


def test_short_series_give_unbiased_inertia_and_between_edges(simulate_var, fit_untrained):
    """Uncorrected, the inertia is 0.15 too low, and the correlated noise turns into edges between the means."""
    x = simulate_var(np.tile(0.4 * np.eye(3), (1000, 1, 1)), 20, np.linalg.cholesky(CORRELATION))
    model = fit_untrained(x + 0.5 * np.random.default_rng(1).standard_normal((1000, 1, 3)))
    np.testing.assert_allclose(to_matrix(estimate_network(model, "temporal")), 0.4 * np.eye(3), atol=0.03)
    assert abs(to_matrix(estimate_network(model, "between"))[np.triu_indices(3, 1)].mean()) < 0.06


def test_missing_cells_units_trends_inputs_and_seasons_leave_edges_unchanged(model, series, fit_untrained):
    rng = np.random.default_rng(3)
    inputs = rng.standard_normal((150, 80, 1))
    t = np.arange(80)[:, None]
    units = np.array([1, 1000, 0.01])
    x = (series + inputs + t * rng.normal(0, 0.05, (150, 1, 1)) + 2 * (t % 4 == 0)) * units
    x[rng.random(x.shape) < 0.15] = np.nan
    other = fit_untrained(hdsr_core.Cohort.from_arrays(x, inputs=inputs), preprocess={"season": 4, "stride": 2})
    edges = to_matrix(estimate_network(other, "temporal")) * units / units[:, None]
    np.testing.assert_allclose(edges, to_matrix(estimate_network(model, "temporal")), atol=0.05)


def test_pairs_do_not_span_trials(model, series):
    inferred = model.infer([[series[0, :30], series[0, 30:]]])
    assert inferred.fitted.network_statistics.moments.pair_count[0, :2].tolist() == [78, 76]


def test_inferred_subjects_without_information_get_the_training_population(model, series):
    constant = series[1].copy()
    constant[:, 0] = 3.3
    inferred = model.infer({"same": series[0], "constant": constant, "empty": np.full((5, 3), np.nan)})
    population = estimate_network(model, "temporal")
    empty = estimate_network(inferred, "temporal", "empty")
    np.testing.assert_allclose(empty["estimate"], population["estimate"], atol=0.01)
    assert (empty["upper"] - empty["estimate"] > 1.9 * population["between_subject_sd"]).all()
    same = estimate_network(inferred, "temporal", "same")
    np.testing.assert_allclose(same, estimate_network(model, "temporal", "0"), atol=0.02)
    for kind in ("temporal", "contemporaneous"):
        assert np.isfinite(estimate_network(inferred, kind, "constant")).all(axis=None)


def test_undetermined_networks_are_refused(model, series):
    with pytest.raises(DataError, match="virtual"):
        estimate_network(model.at([0.0]), "temporal")
    with pytest.raises(DataError, match="degrees of freedom"):
        estimate_network(model.infer(series[:2, :5]), "temporal")
    with pytest.raises(DataError, match="needs 6 people"):
        estimate_network(model.infer(series[:4]), "between")
    with pytest.raises(DataError, match="'y', 'z' are collinear"):
        estimate_network(model.infer(series[:4, :, [0, 1, 1]]), "temporal")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("temporl", {}, "did you mean 'temporal'"),
        ("between", {"subject": "0"}, "leave out `subject`"),
        ("contemporaneous", {"lag": 2}, "leave out `lag`"),
        ("temporal", {"lag": 8}, "from 1 to 7"),
        ("temporal", {"level": 95}, "level is 95"),
    ],
)
def test_invalid_arguments_are_refused(model, kind, options, message):
    with pytest.raises(OptionError, match=message):
        estimate_network(model, kind, **options)


def test_command_reads_the_saved_statistics(model, tmp_path):
    model.save(tmp_path / "model.hdsr")
    result = CliRunner().invoke(main, ["network", str(tmp_path / "model.hdsr"), "--subject", "3", "--level", "0.8"])
    printed = pd.read_csv(io.StringIO(result.stdout), index_col=[0, 1])
    pd.testing.assert_frame_equal(printed, estimate_network(model, "temporal", "3", level=0.8))


def test_damaged_statistics_are_refused_on_loading(model, tmp_path):
    statistics = model.fitted.network_statistics
    damaged = attrs.evolve(statistics, moments=statistics.moments.select_rows(slice(1, None)))
    hdsr_core.Estimator(model.config, attrs.evolve(model.fitted, network_statistics=damaged)).save(tmp_path / "m.hdsr")
    with pytest.raises(StorageError, match="shape"):
        hdsr_core.load(tmp_path / "m.hdsr")


@pytest.mark.parametrize(("kind", "edge_count"), [("temporal", 5), ("contemporaneous", 3)])
def test_plot_draws_the_edges_that_exclude_zero(model, kind, edge_count):
    ax = plots.network(model, kind, level=0.999, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO(), format="raw")
    assert len(ax.lines) == edge_count
    assert any(text.get_text().startswith(CHANNELS[0]) for text in ax.texts)
