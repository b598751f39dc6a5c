import numpy as np
import pytest

from hdsr_core.data.support import detect_supports, format_supports

SIZE = 5000


@pytest.mark.parametrize(
    ("draw_values", "expected"),
    [
        (lambda rng: rng.normal(size=SIZE), "real"),
        (lambda rng: rng.normal(120, 30, SIZE).round(), "real"),
        (lambda rng: rng.normal(0, 30, SIZE).round(), "real"),
        (lambda rng: rng.random(SIZE) < 0.02, "binary"),
        (lambda rng: rng.integers(1, 8, SIZE), "rating from 1 to 7"),
        (lambda rng: rng.binomial(4, 0.4, SIZE), "rating from 0 to 4"),
        (lambda rng: rng.poisson(0.3, SIZE), "count"),
        (lambda rng: rng.poisson(40, SIZE), "count"),
        (lambda rng: rng.negative_binomial(0.3, 0.01, SIZE), "count"),
        (lambda rng: rng.lognormal(size=SIZE), "positive"),
        (lambda rng: (rng.random(SIZE) < 0.05) * rng.exponential(10, SIZE), "zero-inflated"),
        (lambda rng: rng.normal(50, 30, SIZE).round().clip(0, 100), "bounded from 0 to 100"),
    ],
)
def test_support_is_detected(draw_values, expected):
    values = np.append(draw_values(np.random.default_rng(0)), np.nan)
    assert detect_supports(values[:, None])[0].describe() == expected


def test_rarely_firing_neurons_are_counts_like_the_others():
    counts = np.random.default_rng(0).poisson(np.geomspace(1e-4, 0.5, 20), (2000, 20)).astype(float)
    assert counts.max(0).min() == 0
    assert format_supports(detect_supports(counts), [str(index) for index in range(20)]) == "count (20 channels)"


def test_rarely_endorsed_item_has_the_scale_of_its_questionnaire():
    ratings = np.random.default_rng(0).binomial(4, [0.5, 0.4, 0.05], (2000, 3)).astype(float)
    assert format_supports(detect_supports(ratings), "abc") == "rating from 0 to 4 (a, b, c)"


def test_declared_bounds_replace_detected_ones():
    ratings = np.random.default_rng(0).integers(2, 6, (200, 1)).astype(float)
    assert detect_supports(ratings, np.array([[1.0], [7.0]]))[0].describe() == "rating from 1 to 7"


def test_counts_stay_whole_within_declared_bounds():
    counts = 1.0 * np.random.default_rng(0).poisson(3, (SIZE, 1))
    (support,) = detect_supports(counts, np.array([[0.0], [100.0]]))
    assert support.project(np.array([2.4, 130])).tolist() == [2, 100]
