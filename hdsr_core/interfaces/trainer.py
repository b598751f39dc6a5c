"""The interface of a trainer."""

import abc
from typing import ClassVar, Self

import attrs
from torch import Tensor

from hdsr_core.interfaces.component import Component, choice, option
from hdsr_core.interfaces.problem import Problem
from hdsr_core.interfaces.rows import Batch, Rows

_STEPS_PER_LANE = 1280
"""The approximate product of `window` and `batch` that the defaults for deterministic dynamics aim at."""


@attrs.frozen(kw_only=True)
class Trainer(Component):
    """A loss, and the options of the training loop that minimises it. A trainer needs only `loss`.

    Attributes:
        replayable: See `Component`. If it is True, `loss` receives `progress` as a zero-dimensional tensor.
        dynamics: "deterministic" seeks an attractor behind noisy observations, and "stochastic" a noise-driven process.
            By default it is selected on held-out data.
        updates: The number of gradient steps.
        window: The number of steps in a training window.
        batch: The number of rows in an update, each with 16 windows of one subject.
        starts: Whether windows start from the "filter" state or from their first "sample".
        optimiser: "soap" (Adam in the principal axes of each shared parameter's gradient), "adam" or "radam".
        schedule: The learning-rate schedule: "cosine", after a warm-up, or "constant".
        rate: The learning rate of shared parameters, in units of each weight's scale.
        code_rate: The learning rate of the subjects' codes.
        prior: The precision of the zero-mean Gaussian prior on shared parameters: an L2 penalty that is added once to
            the negative log likelihood of all data.
        decay: The decoupled weight decay of shared parameters.
        l2: An L2 penalty on shared parameters that is added to the mean loss.
        variance: Whether each subject's noise variances are "tracked" by their closed form or "learned" by gradient.
    """

    kind: ClassVar[str] = "trainer"
    supports_likelihoods: ClassVar[bool] = False
    """Whether it fits any `Likelihood`. Otherwise `build` refuses all but an uncensored Gaussian one."""

    dynamics: str | None = choice("deterministic", "stochastic")
    updates: int | None = option(least=1, most=10**8)
    window: int | None = option(least=1, most=10_000)
    batch: int | None = option(least=1, most=4096)
    starts: str = choice("filter", "sample", default="filter")
    optimiser: str = choice("soap", "adam", "radam", default="soap")
    schedule: str = choice("cosine", "constant", default="cosine")
    rate: float | None = option(least=0)
    code_rate: float | None = option(least=0)
    prior: float | None = option(least=0)
    decay: float | None = option(least=0)
    l2: float = option(0.0, least=0)
    variance: str = choice("tracked", "learned", default="tracked")

    @abc.abstractmethod
    def loss(self, rows: Rows, batch: Batch, progress: float) -> Tensor:
        """Return the loss of each row. It may draw from torch's global generator, which the training loop seeds.

        Args:
            rows: The model, with the weights of each row.
            batch: The windows of each row.
            progress: The fraction of `updates` that is done, from 0 to 1.

        Returns:
            (rows,), differentiable in the weights of `rows`.
        """

    def resolve(self, problem: Problem) -> Self:
        """Return this trainer with defaults for `problem` in place of the options that are None.

        An override must leave none of the options of `Trainer` at None, so it normally calls this method.
        """
        if problem.deterministic:
            window, batch = _compute_deterministic_batch_shape(problem)
            rate = 0.03 if self.rate is None else self.rate
            return self.fill(
                dynamics="deterministic",
                updates=2500,
                window=window,
                batch=batch,
                rate=rate,
                code_rate=round(rate * 2 / 3, 6),
                prior=problem.prior,
                decay=0.01,
            )
        rate = 0.01 if self.rate is None else self.rate
        return self.fill(
            dynamics="stochastic",
            updates=100 * min(max(4, problem.subjects // 40), 16),
            window=16,
            batch=min(max(problem.samples // 512, problem.subjects // 3, 8), 64),
            rate=rate,
            code_rate=3 * rate,
            prior=problem.prior,
            decay=0.0,
        )


def _compute_deterministic_batch_shape(problem: Problem) -> tuple[int, int]:
    """Return the default `window` and `batch` for deterministic dynamics.

    Few subjects allow long windows, which resolve thin attractors better. Unobserved dimensions need long windows,
    because their gradient comes only from later samples.
    """
    min_window = max(20, problem.timescale * (6 if problem.unobserved else 3))
    affordable_window = min(_STEPS_PER_LANE // problem.subjects, 12 * problem.timescale, 100)
    window = int(min(max(min_window, affordable_window), 200))
    batch = max(8, _STEPS_PER_LANE // max(window, 40 if problem.subjects < 32 else 20))
    return window, min(batch, max(problem.subjects, 12))
