"""The contract of the `Solver` of a `SolverTrainer`. Other trainers pass these checks without running them."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

from hdsr_core.errors import OptionError
from hdsr_core.estimator import build
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import FitPlan
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.testing.assertions import ConformanceError, assert_true, translate_exceptions
from hdsr_core.testing.integration import generate_cohorts
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.solver_loop import SolverLoop

_ROUND_COUNT = 8
_ARRAYS_FIX = "keep all state in `arrays`, as finite floats, and update them in place: `array[...] = value`."


def _has_own_solver(trainer: Any) -> bool:
    """Return whether `trainer` supplies a solver. That of a `LatentTrainer` is part of the core."""
    return isinstance(trainer, SolverTrainer) and not isinstance(trainer, LatentTrainer)


def _find_loop_factory(trainer: SolverTrainer) -> Callable[[], SolverLoop]:
    """Return a function that creates identical loops, on the first of `generate_cohorts` that `trainer` supports."""
    last_error = None
    for dynamics, values in generate_cohorts():
        config = build(trainer=attrs.evolve(trainer, updates=_ROUND_COUNT).fill(dynamics=dynamics)).config
        config = attrs.evolve(config, preprocess=config.preprocess.to_resolved())
        data = TrainingData.from_cohort(coerce_to_cohort(values), config.preprocess)
        try:
            create_loop = partial(data.create_solver_loop, *data.resolve_plan(FitPlan(config=config)), 0)
            create_loop()
        except OptionError as error:
            last_error = error
        else:
            return create_loop
    raise ConformanceError(f"Every solver raised OptionError. The last: {last_error}", fix="try the default options.")


def check_solver_resumes_from_arrays(trainer: Any) -> None:
    """Check that a new solver with a copy of `arrays` runs the same next round, as it must from a checkpoint."""
    if not _has_own_solver(trainer):
        return
    with translate_exceptions("The solver", _ARRAYS_FIX), configure_execution():
        create_loop = _find_loop_factory(trainer)
        loop = create_loop()
        arrays = dict(loop.solver.arrays)
        resumed = None
        for round_index in loop.run_rounds():
            for name, array in loop.solver.arrays.items():
                is_valid = array is arrays.get(name) and array.dtype.kind == "f" and np.isfinite(array).all()
                assert_true(is_valid, f"The solver's array {name!r} is replaced, or is not finite.", _ARRAYS_FIX)
            if resumed is not None:
                next(resumed.run_rounds(), None)
                assert_true(
                    all(np.array_equal(array, resumed.state.arrays[name]) for name, array in arrays.items()),
                    f"Round {round_index} differs in a solver that is restored from `arrays`.",
                    _ARRAYS_FIX,
                )
            resumed = create_loop()
            resumed.restore_state(loop.state)


def check_solution_shapes(trainer: Any) -> None:
    """Check that `get_solution` matches the model and changes no array, both before and after some rounds."""
    if not _has_own_solver(trainer):
        return
    fix = "see `Solution`. After an interruption, `get_solution` may be called before the first round."
    with translate_exceptions("`get_solution`", fix), configure_execution():
        loop = _find_loop_factory(trainer)()
        model = loop.model
        problem = model.problem
        for round_count in (0, 3):
            list(itertools.islice(loop.run_rounds(), round_count))
            before = loop.state.copy().arrays
            solution = loop.solver.get_solution()
            size = len(solution.weight_indices)
            expected_shapes: dict[str, tuple[Any, tuple[int, ...]]] = {
                "codes": (solution.codes, (problem.subjects, model.code_size)),
                "noise.process": (solution.noise.process, (problem.subjects, problem.latent)),
                "noise.observation": (solution.noise.observation, (problem.subjects, problem.channels)),
                "mean": (solution.mean, (size,)),
                "covariance": (solution.covariance, (size, size)),
                **{f"shared[{name!r}]": (solution.shared[name], value.shape) for name, value in model.shared.items()},
            }
            for name, (value, shape) in expected_shapes.items():
                assert_true(
                    value.shape == shape and np.isfinite(np.asarray(value)).all(),
                    f"`{name}` of the solution must be finite with the shape {tuple(shape)}.",
                    fix,
                )
            assert_true(
                all(np.array_equal(array, before[name]) for name, array in loop.state.arrays.items()),
                "`get_solution` modifies the solver's `arrays`.",
                "compute the solution from copies.",
            )


CHECKS = (check_solver_resumes_from_arrays, check_solution_shapes)
