import html
import json
import os
import re
import shutil
import subprocess

import attrs
import numpy as np
import pytest

import hdsr_core
from hdsr_core import Cohort, Estimator, render_report
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.report.trajectories import generate_trajectory_pairs

MARKUP = '"><img src=x onerror=alert(1)>{{7*7}}'
NAMES = [MARKUP, "patient " + "long" * 40, *(f"patient {k}" for k in range(10))]
MEASUREMENT_SCRIPT = """<script>document.title = JSON.stringify({
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  images: document.images.length,
  hasLiteralName: document.body.textContent.includes(%s),
  minWidth: Math.min(...[...document.querySelectorAll("#examples .plot")].map(e => e.getBoundingClientRect().width)),
  fills: [...document.querySelectorAll(".map label")].map(label => (label.click(),
    new Set([...document.querySelectorAll("circle")].map(dot => getComputedStyle(dot).fill)).size)),
})</script>"""


def make_cohort(subjects, samples, channels, /, **options):
    noise = np.random.default_rng(0).normal(size=(subjects, samples + 1, channels))
    return Cohort.from_arrays(noise[:, 1:] + noise[:, :-1], **options)


def fit_model(data, **settings):
    return hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 20}, **settings).fit(data, check=False)


def replace_fields(model, **fields):
    return Estimator(model.config, attrs.evolve(model.fitted, **fields))


def replace_error_ratios(model, error_ratios):
    return replace_fields(model, own=attrs.evolve(model.fitted.own, error_ratio=np.array(error_ratios, float)))


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


@pytest.fixture(scope="module")
def data():
    labels = {MARKUP: ["secret", MARKUP, "c"] * 4, "age": np.arange(12.0)}
    return make_cohort(12, 150, 52, subjects=NAMES, channels=[MARKUP + str(k) for k in range(52)], labels=labels)


@pytest.fixture(scope="module")
def model(data):
    """A brief fit, in which no subject is flagged."""
    model = replace_error_ratios(fit_model(data, features=2), np.linspace(0.5, 1, 12))
    results = model.fitted.own
    return replace_fields(model, own=attrs.evolve(results, free_run_failures=0 * results.free_run_failures))


@pytest.mark.parametrize(
    ("error", "uncertainty", "gain", "answers"),
    [
        (0.5, 0.01, 0.0, ("Yes.", "Better", "None detected")),
        (1.0, 0.01, None, ("Yes.", "Equal, within 5%", "Not tested")),
        (1.1, 0.2, 0.3, ("With care.", "Undetermined", "Yes")),
        (2.0, 0.01, None, ("With caution.", "Worse", "Not tested")),
    ],
)
def test_page_begins_with_three_separate_answers(model, data, error, uncertainty, gain, answers):
    nonlinearity = {} if gain is None else {"nonlinear_gain": gain, "nonlinear_gain_uncertainty": 0.01}
    check = HoldoutResult(
        error=error, baseline_error=1.0, uncertainty=uncertainty, baseline="VAR(2)", samples=99, **nonlinearity
    )
    text = extract_text(render_report(replace_fields(model, check=check), data))
    assert f"Can this fit be trusted? {answers[0]}" in text
    assert f"than a linear baseline? {answers[1]}" in text
    assert f"nonlinear dynamics? {answers[2]}" in text
    assert "match its data? 12 of 12 match" in text
    assert "on 99 test values" in text
    assert text.index("be trusted") < text.index("subjects differ") < text.index("worst subject")


@pytest.fixture(scope="module")
def diary():
    """In the second group, the first channel drives the second."""
    values = np.random.default_rng(0).normal(size=(30, 80, 2))
    values[15:, 1:, 1] += 0.6 * values[15:, :-1, 0]
    values[15:] *= 2
    data = Cohort.from_arrays(values, channels=[MARKUP, "mood"], labels={"arm": ["control"] * 15 + ["secret"] * 15})
    return fit_model(data, covariates=["arm"], features=2, noise_features="size"), data


def test_page_shows_network_effects_noise_features_and_smoothed_series(diary):
    page = render_report(*diary)
    text = extract_text(page)
    edge = hdsr_core.analysis.estimate_network(diary[0], "temporal").loc[("mood", MARKUP)]
    assert f"{MARKUP} mood {edge['estimate']:.3g} {edge['lower']:.3g} to {edge['upper']:.3g}" in text
    assert "arm[secret] has a significant effect on 1 of 4 temporal edges, 0 of 2 mean levels, 2 of 2 noise" in text
    assert "f2 is the size of the noise" in text
    assert page.count('<path class="band"') == 2
    assert "<img" not in page


def test_anonymous_page_keeps_effects_without_label_values_or_smoothed_series(diary):
    page = render_report(*diary, anonymous=True)
    assert "covariate 1 has a significant effect" in extract_text(page)
    assert "secret" not in page
    assert '<path class="band"' not in page


def test_many_flagged_subjects_override_verdict_and_examples_follow_error_ratio(model, data):
    text = extract_text(
        render_report(replace_error_ratios(model, [0.6, 0.7, 0.1, 0.8, 0.9, 1, 1.1, 5, 9, 6, 7, np.nan]), data)
    )
    assert "Not as it stands. The model fits 4 of 12 subjects poorly." in text
    assert "patient 5 one-step MSE 5 times that of its AR(2) model" in text
    assert re.findall(r"(Best|Typical|Worst) Subject patient (\d)", text) == [
        ("Best", "0"),
        ("Typical", "3"),
        ("Worst", "6"),
    ]


def test_clusters_are_reported_only_if_distinct(model, data):
    def render_text(points):
        codes = model.fitted.feature_basis.to_codes(points).astype(np.float32)
        return extract_text(render_report(replace_fields(model, own=attrs.evolve(model.fitted.own, code=codes)), data))

    line = np.c_[np.linspace(-0.01, 0.01, 12), np.zeros(12)]
    assert re.search("no distinct clusters.*does not mean that your groups are equal", render_text(line))
    assert "2 clusters , of 7 and 5 subjects" in render_text(line + (np.arange(12) < 5)[:, None])


def test_user_text_is_escaped_and_page_has_no_external_resources(model, data):
    page = render_report(replace_fields(model, notes=(MARKUP,)), data)
    assert MARKUP in extract_text(page)
    assert not re.search(r"<img|<script|<link|href=|url\(|http", page.replace("http-equiv", ""))


def test_anonymous_page_omits_ids_labels_and_series(model, data):
    model_with_notes = replace_fields(replace_error_ratios(model, np.arange(12)), notes=("About patient 3.",))
    data = attrs.evolve(data, notes=["Left out patient 4."])
    page = render_report(model_with_notes, data)
    anonymous_page = render_report(model_with_notes, data, anonymous=True)
    for private_text in ("patient", "secret", 'class="traces', "Recorded states", "holds raw series"):
        assert private_text in page
        assert private_text not in anonymous_page


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 150, 1), {}),
        ((2, 6, 2), {}),
        ((3, 300, 1), {"features": 1, "preprocess": {"stride": 3, "embed": 2}}),
        ((3, 120, 2), {"hier": "independent"}),
        ((3, 120, 2), {"drift": True}),
    ],
)
def test_edge_case_fits_render_without_nan_or_none(shape, settings):
    values = np.asarray(make_cohort(*shape))
    values[0, :2] = np.nan
    values[-1, 3::7, 0] = np.nan
    page = render_report(fit_model(values, **settings), values)
    assert page.count("<article") == shape[0]
    assert not re.search(r"\b(nan|inf|None)\b", page)


def test_generated_series_starts_at_first_observation_and_uses_recorded_inputs():
    inputs = np.random.default_rng(1).normal(size=(3, 200, 1))
    values = 3 * inputs + 0.1 * np.asarray(make_cohort(3, 200, 1))
    values[2, :5] = np.nan
    data = Cohort.from_arrays(values, inputs=inputs)
    model = hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 100}).fit(data, check=False)
    pair = generate_trajectory_pairs(model, data, ["2", "0"])["2"]
    np.testing.assert_array_equal(pair.true, values[2, 5:])
    assert np.corrcoef(pair.true[:, 0], pair.generated[:, 0])[0, 1] > 0.9


def test_data_may_be_subset_of_model_subjects_but_not_unknown(model, data):
    assert "Only Subject patient 7" in extract_text(render_report(model, data.select("patient 7")))
    with pytest.raises(hdsr_core.DataError, match="infer"):
        render_report(model, attrs.evolve(data, subjects=[*NAMES[1:], "unknown"]))


def test_page_for_5000_subjects_is_under_5_mb():
    rng = np.random.default_rng(0)
    names = [f"participant-{k:024}" for k in range(5000)]
    data = make_cohort(5000, 30, 2, subjects=names, labels={f"label {k}": rng.normal(size=5000) for k in range(20)})
    small_model = fit_model(data.select(names[:50]), features=2)
    page = render_report(
        replace_fields(
            small_model, own=small_model.fitted.own.select_rows(np.arange(5000) % 50), subjects=data.subjects
        ),
        data,
    )
    assert page.count("<circle") == 5000
    assert len(page.encode()) < 5e6


@pytest.mark.parametrize("width", [500, 1280])
def test_browser_renders_page_without_overflow_and_switches_colorings(model, data, tmp_path, width):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    page = re.sub(r"<meta http-equiv[^>]*>", "", render_report(model, data))  # the CSP would block the script
    path = tmp_path / "report.html"
    path.write_text(page + MEASUREMENT_SCRIPT % json.dumps(MARKUP), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *flags, f"--window-size={width},900", "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    measurements = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert (measurements["overflow"], measurements["images"], measurements["hasLiteralName"]) == (0, 0, True)
    assert measurements["minWidth"] > 120
    assert [*measurements["fills"][:2], measurements["fills"][-1]] == [3, 8, 1]


def test_kalman_page_shows_equations_and_the_coefficient_that_differs(lorenz_field):
    model, data = lorenz_field
    text = extract_text(render_report(model, data))
    assert all(line in text for line in hdsr_core.analysis.format_equations(model).splitlines()[:3])
    mean, std = re.search(r"Standard error y x (\S+) (\S+) \S+ A coefficient", text).groups()
    assert [float(mean), float(std)] == pytest.approx([data.labels["rho"].mean(), data.labels["rho"].std()], rel=0.01)
    assert "differ in only 1 of them. The vertical axis is only the subject's rank in f1." in text
    assert "rounds" in text
    assert "optimiser" not in text


def test_channel_names_in_equations_are_escaped(lorenz_field):
    model, data = lorenz_field
    channels = (MARKUP, "y", "z")
    page = render_report(replace_fields(model, channels=channels), attrs.evolve(data, channels=channels))
    assert f"d`{MARKUP}`/dt = " in extract_text(page)
    assert "<img" not in page


def test_page_states_that_subjects_with_equal_features_do_not_differ(lorenz_field):
    model, data = lorenz_field
    text = extract_text(render_report(replace_fields(model, own=model.fitted.own.select_rows([0] * 10)), data))
    assert "no differences" in text
    assert "No coefficient differs clearly." in text
    assert "Representative subjects" not in text


def test_page_omits_long_equations_and_has_no_section_without_polynomial_terms(model, data):
    assert "What are the equations?" not in render_report(model, data)
    short_data = make_cohort(3, 40, 4)
    trainer = {"name": "gtf", "dynamics": "stochastic", "updates": 2, "window": 4}
    field = hdsr_core.build({"name": "vector-field", "degree": 2}, "linear", trainer=trainer).fit(
        short_data, check=False
    )
    assert "The equations have 60 terms, too many to show." in extract_text(render_report(field, short_data))


def test_linear_model_that_converged_early_is_not_reported_as_interrupted():
    data = make_cohort(4, 80, 2)
    model = hdsr_core.build("var").fit(data, check=False)
    assert model.history.index.max() < model.settings["trainer"]["updates"]
    assert "Training stopped" not in render_report(model, data)
