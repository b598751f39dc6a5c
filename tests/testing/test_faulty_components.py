"""The conformance kit accepts valid components, and rejects each variant with one fault by a specific message."""

from typing import ClassVar

import attrs
import numpy as np
import pytest
import torch

from hdsr_core import (
    DSRModel,
    FilterSums,
    Hierarchizer,
    NoiseVariances,
    ObservationModel,
    OptionError,
    RoundResult,
    Solution,
    Solver,
    SolverTrainer,
    Trainer,
    Weight,
    registry,
    total_size,
    unflatten,
)
from hdsr_core.testing import ConformanceError, check

pytestmark = pytest.mark.usefixtures("short_fits")


@attrs.frozen(kw_only=True)
class ValidModel(DSRModel):
    def weights(self, problem):
        latent = problem.latent
        return {
            "W": Weight((latent, latent), problem.step),
            "C": Weight((latent, problem.inputs)),
            "h": Weight((latent,), problem.step),
        }

    def step(self, w, z, u):
        return 0.9 * z + z.tanh() @ w["W"].mT + u @ w["C"].mT + w["h"][:, None]


@attrs.frozen(kw_only=True)
class ValidHierarchizer(Hierarchizer):
    def init(self, specs, features, rng):
        return {"P": torch.zeros(features, total_size(specs))}

    def expand(self, specs, shared, codes):
        return unflatten(specs, codes @ shared["P"])


@attrs.frozen(kw_only=True)
class ValidObservation(ObservationModel):
    def weights(self, problem):
        return {"b": Weight((problem.channels,), 0.1)}

    def decode(self, w, z):
        return z[:, :, : w["b"].shape[1]] + w["b"][:, None, :, None]

    def encode(self, w, x, prior):
        return x - w["b"][:, None, :, None]


@attrs.frozen(kw_only=True)
class ValidTrainer(Trainer):
    def loss(self, rows, batch, progress):
        return rows.misfit(batch, batch.gain)


@attrs.frozen(kw_only=True)
class ValidModelWithConstant(ValidModel):
    def weights(self, problem):
        return super().weights(problem) | {"decay": Weight((), 0.0, shared=True)}

    def init(self, problem, sample, rng):
        return super().init(problem, sample, rng) | {"decay": torch.tensor(0.1)}

    def step(self, w, z, u):
        return super().step(w, z, u) - w["decay"].detach()[:, None, None] * z


@attrs.frozen(kw_only=True)
class ValidRandomEffects(Hierarchizer):
    def code_size(self, specs, features):
        return total_size(specs)

    def init(self, specs, features, rng):
        return {"mean": torch.zeros(total_size(specs)), "std": torch.ones(total_size(specs))}

    def expand(self, specs, shared, codes):
        return unflatten(specs, shared["mean"] + shared["std"] * codes)

    def encode_random_effects(self, mean, std, loadings):
        return {"mean": mean, "std": std}


class ValidSolver(Solver):
    """Takes Gauss-Newton steps in weights that all subjects share, at fixed noise variances."""

    def __init__(self, kalman_filter):
        problem = kalman_filter.weights.model.problem
        self.kalman_filter = kalman_filter
        self.indices = np.flatnonzero(kalman_filter.weights.scales)
        self.arrays = {"mean": np.zeros(len(kalman_filter.weights.scales))}
        self.noise = NoiseVariances(*(np.full((problem.subjects, n), 0.1) for n in (problem.latent, problem.channels)))

    def run_filter(self):
        departures = np.tile(self.arrays["mean"], (len(self.noise.process), 1))
        return self.kalman_filter.run(departures, self.noise, self.indices)

    def measure_fit(self):
        statistics = self.run_filter()
        return RoundResult(statistics.loss.sum(), np.log(statistics.squared_errors.sum() / statistics.counts.sum()) / 2)

    def run_round(self, remaining_count):
        statistics = self.run_filter()
        hessian = statistics.hessians.sum(0) + np.eye(len(self.indices))
        self.arrays["mean"][self.indices] += np.linalg.solve(hessian, statistics.gradients.sum(0)) / 2
        return self.measure_fit()

    def get_solution(self):
        weights = self.kalman_filter.weights
        shared = {name: torch.zeros_like(value) for name, value in weights.model.shared.items()}
        return Solution(
            shared=shared | {"hier/mean": torch.tensor(self.arrays["mean"][weights.varies]).float()},
            codes=torch.zeros(len(self.noise.process), weights.model.code_size),
            noise=self.noise,
            weight_indices=self.indices,
            mean=self.arrays["mean"][self.indices],
            covariance=np.linalg.inv(self.run_filter().hessians.sum(0) + np.eye(len(self.indices))),
            has_converged=True,
            process_noise_share=0.5,
        )


@attrs.frozen(kw_only=True)
class ValidSolverTrainer(SolverTrainer):
    partners: ClassVar = {"model": "vector-field", "hier": "random-effects"}

    def create_solver(self, kalman_filter, seed):
        return ValidSolver(kalman_filter)


def make_solver_variant(**members):
    """Return a trainer whose solver overrides `members` of `ValidSolver`."""
    solver_class = type("FaultySolver", (ValidSolver,), members)
    return make_variant(ValidSolverTrainer, create_solver=lambda self, kalman_filter, seed: solver_class(kalman_filter))


def run_round_with_state_outside_arrays(self, remaining_count):
    self.noise.process[:] /= 2
    return ValidSolver.run_round(self, remaining_count)


def run_round_with_new_array(self, remaining_count):
    self.arrays["mean"] = self.arrays["mean"].copy()
    return ValidSolver.run_round(self, remaining_count)


def return_zero_sums(self, raw, series, request):
    names = attrs.fields_dict(FilterSums)
    return FilterSums(**dict.fromkeys(names, np.zeros(len(series.offsets) - 1)))


def run_filter_without_later_resets(self, w, series):
    reset_mask = np.isin(np.arange(len(series.values)), series.offsets)
    return ValidModel.run_kalman_filter(self, w, attrs.evolve(series, reset_mask=reset_mask))


def make_variant(base, **members):
    """Return an instance of a subclass of `base` that overrides `members`."""
    return attrs.frozen(kw_only=True)(type("Faulty", (base,), members))()


def wrap_method(base, method, transform):
    """Return a variant of `base` whose `method` returns `transform(original_result, *arguments)`."""
    return make_variant(
        base, **{method: lambda self, *arguments: transform(getattr(base, method)(self, *arguments), *arguments)}
    )


def reject_problem(self, problem):
    raise OptionError("Never.")


def roll_out_without_restarts(self, w, start, drive):
    return ValidModel.rollout(self, w, start, attrs.evolve(drive, restart=None))


def expand_with_numpy_gradient_hook(self, specs, shared, codes):
    P = shared["P"].view_as(shared["P"])
    if P.requires_grad:
        P.register_hook(lambda gradient: gradient * (1 + float(abs(gradient.numpy()).max() ** 0.1)))
    return ValidHierarchizer.expand(self, specs, {"P": P}, codes)


def roll_out_with_halved_gradient(self, w, start, drive):
    return ValidModel.rollout(self, {**w, "h": (w["h"] + w["h"].detach()) / 2}, start, drive)


def compute_loss_with_nan_gradient(self, rows, batch, progress):
    return (rows.predict(batch, batch.gain) - batch.truth).square().nanmean((1, 2, 3))


FAULTY_COMPONENTS = {
    "is not an attrs class": type("Bare", (ValidModel,), {"hidden": 3})(),
    "cannot be stored": make_variant(ValidModel, mask=attrs.field(factory=lambda: torch.ones(2))),
    "Unknown trainer 'gft'": make_variant(ValidModel, partners={"trainer": "gft"}),
    "has the key 'loss'": make_variant(ValidModel, partners={"loss": "gtf"}),
    "OptionError for every problem.*Never": make_variant(ValidModel, resolve=reject_problem),
    "`resolve` raised AttributeError": make_variant(ValidModel, resolve=lambda self, problem: None),
    "declares 'W' as": make_variant(ValidModel, weights=lambda self, problem: {"W": (3, 3)}),
    r"shape of 'W' is \(None,\)": make_variant(ValidModel, weights=lambda self, problem: {"W": Weight((None,))}),
    "scale of 'W'": make_variant(ValidModel, weights=lambda self, problem: {"W": Weight((3,), torch.ones(2))}),
    "`init` returns .* but the declared": wrap_method(ValidModel, "init", lambda w, *_: {"W": w["W"]}),
    "'h' from `init` has shape": wrap_method(ValidModel, "init", lambda w, *_: w | {"h": w["h"][None]}),
    "`init` returned two different": wrap_method(ValidModel, "init", lambda w, *_: w | {"h": torch.rand_like(w["h"])}),
    "`constrain` mixes rows": wrap_method(ValidModel, "constrain", lambda w, *_: w | {"W": w["W"] / w["W"].norm()}),
    "`state_size` is 1": make_variant(ValidModel, state_size=lambda self, problem: 1),
    r"`step` raised RuntimeError(.|\n)*test_faulty_components.py": wrap_method(
        ValidModel, "step", lambda result, w, *_: result + w["h"]
    ),
    "`step` has shape": wrap_method(ValidModel, "step", lambda result, *_: result.mT),
    "`step` is not finite": wrap_method(ValidModel, "step", lambda result, *_: result.log()),
    "`step` modified a tensor": wrap_method(ValidModel, "step", lambda result, w, z, u: z.add_(result)),
    "`step` returned two different": wrap_method(
        ValidModel, "step", lambda result, *_: result + torch.rand_like(result)
    ),
    "`step` mixes rows": wrap_method(ValidModel, "step", lambda result, w, *_: result + w["h"][0]),
    "`step` mixes lanes": wrap_method(ValidModel, "step", lambda result, *_: result - result.mean(1, keepdim=True)),
    "converts float64 to": wrap_method(ValidModel, "step", lambda result, *_: result.float()),
    "to 'spare'": wrap_method(ValidModel, "weights", lambda specs, _: specs | {"spare": Weight((2,))}),
    "to 'W'": make_variant(
        ValidModel, step=lambda self, w, z, u: ValidModel.step(self, w | {"W": w["W"].detach()}, z, u)
    ),
    "to the state": make_variant(ValidModel, step=lambda self, w, z, u: ValidModel.step(self, w, z.detach(), u)),
    "ignores the inputs": make_variant(
        ValidModel, step=lambda self, w, z, u: ValidModel.step(self, w, z, torch.zeros_like(u))
    ),
    r"`penalty` has shape \(\)": make_variant(ValidModel, penalty=lambda self, w: w["W"].square().sum()),
    r"`training` sets \['slack'\]": make_variant(ValidModel, training=lambda self, problem: {"slack": 1}),
    "`rollout` differs from a loop": make_variant(ValidModel, rollout=roll_out_without_restarts),
    "gradient of `rollout` for 'h'": make_variant(ValidModel, rollout=roll_out_with_halved_gradient),
    "`misfit` differs": wrap_method(ValidModel, "misfit", lambda loss, *_: 2 * loss),
    "groups of 'W' are floats": make_variant(
        ValidModel, weights=lambda self, problem: {"W": Weight((3,), groups=torch.ones(3))}
    ),
    "`list_variants` of": make_variant(ValidModel, list_variants=lambda self, problem: [attrs.evolve(self, latent=9)]),
    "from `run_kalman_filter` differs": make_variant(ValidModel, run_kalman_filter=run_filter_without_later_resets),
    "from `reduce_kalman_filter` differs": make_variant(ValidModel, reduce_kalman_filter=return_zero_sums),
    "`compute_weight_jacobians` differs": wrap_method(
        ValidModel, "compute_weight_jacobians", lambda jacobians, *_: 1.001 * jacobians
    ),
    "`expand` differs from `mean": wrap_method(
        ValidRandomEffects, "encode_random_effects", lambda shared, *_: shared | {"std": shared["std"] ** 2}
    ),
    "Round 2 differs": make_solver_variant(run_round=run_round_with_state_outside_arrays),
    "array 'mean' is replaced": make_solver_variant(run_round=run_round_with_new_array),
    "`codes` of the solution": make_solver_variant(
        get_solution=lambda self: attrs.evolve(ValidSolver.get_solution(self), codes=torch.zeros(3, 1))
    ),
    "dict of float32 tensors": wrap_method(ValidHierarchizer, "init", lambda shared, *_: shared | {"size": 3}),
    "`init_codes` has shape": wrap_method(ValidHierarchizer, "init_codes", lambda codes, *_: codes[0]),
    "`expand` returns": wrap_method(
        ValidHierarchizer, "expand", lambda w, *_: {name: w[name] for name in w if w[name].ndim == 3}
    ),
    "`expand` mixes rows": make_variant(
        ValidHierarchizer,
        expand=lambda self, specs, shared, codes: ValidHierarchizer.expand(self, specs, shared, codes - codes.mean(0)),
    ),
    "to 'the codes'": make_variant(
        ValidHierarchizer,
        expand=lambda self, specs, shared, codes: ValidHierarchizer.expand(self, specs, shared, codes.detach()),
    ),
    "`penalty` mixes rows": make_variant(
        ValidHierarchizer, penalty=lambda self, shared, codes: codes.square().sum(1) / len(codes)
    ),
    "at initialization, for 'P' is not finite": make_variant(
        ValidHierarchizer, penalty=lambda self, shared, codes: shared["P"].square().sum().sqrt().expand(len(codes))
    ),
    "Subjects keep identical weights": wrap_method(ValidHierarchizer, "init_codes", lambda codes, *_: 0 * codes),
    "`direct` is True": make_variant(ValidObservation, direct=True),
    "`decode` has shape": wrap_method(ValidObservation, "decode", lambda x, *_: x.mT),
    "`decode` mixes times": wrap_method(ValidObservation, "decode", lambda x, *_: x.cumsum(1)),
    "no observed channel": wrap_method(ValidObservation, "encode", lambda targets, *_: targets.nan_to_num()),
    "no finite target": wrap_method(ValidObservation, "encode", lambda targets, *_: targets - targets.mean()),
    "do not decode to the samples": wrap_method(ValidObservation, "encode", lambda targets, *_: -targets),
    "`resolve` leaves": make_variant(ValidTrainer, resolve=lambda self, problem: self),
    "`resolve` returned None": make_variant(ValidTrainer, resolve=lambda self, problem: None),
    r"`loss` has shape \(\)": wrap_method(ValidTrainer, "loss", lambda loss, *_: loss.mean()),
    r"`loss` is not finite(.|\n)*NaN": wrap_method(
        ValidTrainer, "loss", lambda loss, rows, batch, _: loss + batch.truth.sum()
    ),
    "`loss` modified a tensor": wrap_method(
        ValidTrainer, "loss", lambda loss, rows, batch, _: loss + batch.gain.mul_(0.5).sum(1)
    ),
    "`loss` raised KeyError": wrap_method(ValidTrainer, "loss", lambda loss, rows, *_: loss + rows.w["W1"].sum((1, 2))),
    "value of `progress` is read": make_variant(
        ValidTrainer,
        replayable=True,
        loss=lambda self, rows, batch, progress: rows.misfit(batch, batch.gain * min(progress, 0.5)),
    ),
    "replayed update returns a different": make_variant(
        ValidTrainer,
        replayable=True,
        loss=lambda self, rows, batch, progress: rows.misfit(batch, batch.gain) * float(batch.precision.numpy().max()),
    ),
    "different loss or gradient": make_variant(
        ValidHierarchizer, replayable=True, expand=expand_with_numpy_gradient_hook
    ),
    "`loss` mixes rows": wrap_method(ValidTrainer, "loss", lambda loss, *_: loss / loss.mean()),
    "gradient of `loss`, on data with gaps": make_variant(ValidTrainer, loss=compute_loss_with_nan_gradient),
    "No gradient flows from `loss`": wrap_method(ValidTrainer, "loss", lambda loss, *_: loss.detach()),
    "does not learn|grew instead of falling|Training diverged": wrap_method(
        ValidTrainer, "loss", lambda loss, *_: -loss
    ),
}


@pytest.mark.parametrize(
    "component",
    [
        ValidModel(),
        ValidModelWithConstant(),
        ValidHierarchizer(),
        ValidRandomEffects(),
        ValidObservation(),
        ValidTrainer(),
        ValidSolverTrainer(),
    ],
    ids=lambda component: type(component).__name__,
)
def test_valid_component_passes_and_preserves_global_rng_state(component):
    rng_state = torch.get_rng_state()
    check(component.kind, component, examples=1)
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("message", FAULTY_COMPONENTS)
def test_faulty_component_is_rejected_with_cause_and_fix(message):
    with pytest.raises(ConformanceError, match=message) as caught:
        check(FAULTY_COMPONENTS[message].kind, FAULTY_COMPONENTS[message], examples=1)
    assert caught.value.fix


def test_state_lost_in_serialization_is_detected(monkeypatch):
    trained_instances = {}

    def penalty(self, w):  # called only in training, so a loaded copy is never recorded
        trained_instances[id(self)] = self

    def step(self, w, z, u):
        return ValidModel.step(self, w, z, u) + 0.01 * (id(self) in trained_instances)

    component = make_variant(ValidModel, penalty=penalty, step=step)
    monkeypatch.setattr(registry, "_registered", {})
    registry.register("stateful", type(component))
    with pytest.raises(ConformanceError, match="after saving and loading"):
        check("model", "stateful", examples=1)


def test_unknown_kind_raises_with_suggestion():
    with pytest.raises(OptionError, match="did you mean 'hier'"):
        check("heir", "linear")
