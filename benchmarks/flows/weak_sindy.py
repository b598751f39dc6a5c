"""pysindy's weak form, fitted to each subject of a flow at every degree and threshold of a grid."""

from collections.abc import Iterator

import numpy as np
import pysindy
from numba import njit

from flows.cohorts import STEPS_PER_PERIOD, FlowCohort

DEGREES = (2, 3)
THRESHOLDS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
"""On coefficients per period, for channels of unit standard deviation about the data's own zero."""

DOMAIN_COUNT = 200
DOMAIN_HALF_WIDTH = 0.25
"""In periods."""

SUBSTEP_COUNT = 2


@njit(fastmath={"contract"})
def integrate_polynomial(coefficients, powers, start, step_count):
    """Return RK4 samples of the field with `coefficients`, (3, terms), and `powers`, (terms, 3); NaN if it diverges."""
    states = np.full((step_count, 3), np.nan)
    table = np.ones((3, 4))

    def evaluate_field(x, y, z):
        for power in range(1, 4):
            table[0, power] = table[0, power - 1] * x
            table[1, power] = table[1, power - 1] * y
            table[2, power] = table[2, power - 1] * z
        dx = dy = dz = 0.0
        for term in range(len(powers)):
            value = table[0, powers[term, 0]] * table[1, powers[term, 1]] * table[2, powers[term, 2]]
            dx += coefficients[0, term] * value
            dy += coefficients[1, term] * value
            dz += coefficients[2, term] * value
        return dx, dy, dz

    x, y, z = start
    h = 1 / (STEPS_PER_PERIOD * SUBSTEP_COUNT)
    for step in range(step_count):
        if not abs(x) + abs(y) + abs(z) < 1e6:
            break
        states[step] = x, y, z
        for _ in range(SUBSTEP_COUNT):
            a = evaluate_field(x, y, z)
            b = evaluate_field(x + h / 2 * a[0], y + h / 2 * a[1], z + h / 2 * a[2])
            c = evaluate_field(x + h / 2 * b[0], y + h / 2 * b[1], z + h / 2 * b[2])
            d = evaluate_field(x + h * c[0], y + h * c[1], z + h * c[2])
            x += h / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
            y += h / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
            z += h / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
    return states


def iterate_sindy_runs(cohort: FlowCohort) -> Iterator[np.ndarray]:
    """Yield free runs, shaped like `cohort.test` and from its first states, for each degree and threshold."""
    scale = cohort.train.std((0, 1))
    times = np.arange(cohort.train.shape[1]) / STEPS_PER_PERIOD
    for degree in DEGREES:
        np.random.seed(0)  # pysindy draws its domains from the global generator
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(degree),
            spatiotemporal_grid=times,
            K=DOMAIN_COUNT,
            H_xt=DOMAIN_HALF_WIDTH,
        )
        powers = pysindy.PolynomialLibrary(degree).fit(cohort.train[0]).powers_
        # The weak form's regression does not depend on the threshold, so it is built once for each subject.
        arrays = [pysindy.AxesArray(series / scale, {"ax_time": 0, "ax_coord": 1}) for series in cohort.train]
        regressions = [(np.asarray(library.fit_transform(x)), library.convert_u_dot_integral(x)) for x in arrays]
        for threshold in THRESHOLDS:
            runs = []
            for (design, target), test in zip(regressions, cohort.test, strict=True):
                coefficients = pysindy.STLSQ(threshold=threshold, alpha=1e-12).fit(design, target).coef_
                runs.append(integrate_polynomial(coefficients, powers, test[0] / scale, len(test)) * scale)
            yield np.array(runs)
