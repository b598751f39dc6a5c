import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hdsr_core.simulation.equations import CHUA, LORENZ63, LORENZ96, OSCILLATOR, ROESSLER, integrate_equations


def compute_lorenz63_derivative(x, rho, sigma, beta):
    return [sigma * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - beta * x[2]]


def compute_lorenz96_derivative(x, F):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + F


def compute_roessler_derivative(x, a, b, c):
    return [-x[1] - x[2], x[0] + a * x[1], b + x[2] * (x[0] - c)]


def compute_chua_derivative(x, alpha, beta, m0, m1):
    diode = m1 * x[0] + (m0 - m1) * np.clip(x[0], -1, 1)
    return [alpha * (x[1] - x[0] - diode), x[0] - x[1] + x[2], -beta * x[1]]


def compute_oscillator_derivative(x, stiffness, damping, hardening):
    return [x[1], -stiffness * x[0] - damping * x[1] - hardening * x[0] ** 3]


@pytest.mark.parametrize(
    ("equations", "reference", "overrides", "dt", "burn_in_steps"),
    [
        (LORENZ63, compute_lorenz63_derivative, {"rho": 111.0}, 0.01, 500),
        (LORENZ96, compute_lorenz96_derivative, {"F": 191.0}, 0.01, 500),
        (ROESSLER, compute_roessler_derivative, {}, 0.1, 500),
        (CHUA, compute_chua_derivative, {}, 0.05, 500),
        (OSCILLATOR, compute_oscillator_derivative, {}, 0.1, 0),
    ],
)
def test_integrator_matches_scipy(equations, reference, overrides, dt, burn_in_steps):
    values = {**equations.default_parameters, **overrides}
    parameters = {name: np.array([value]) for name, value in values.items()}
    initial_state = np.linspace(0.1, 0.3, len(equations.channels))[None]
    _, initial_state = integrate_equations(equations, parameters, initial_state, np.array([burn_in_steps]), dt)
    samples, final_state = integrate_equations(equations, parameters, initial_state, np.array([30]), dt)

    times = dt * np.arange(31)
    expected = solve_ivp(
        lambda t, x: reference(x, **values), times[[0, -1]], initial_state[0], "DOP853", times, rtol=1e-11, atol=1e-11
    )
    np.testing.assert_allclose(np.vstack([samples[0], final_state]), expected.y.T, atol=1e-3 * expected.y.std())
