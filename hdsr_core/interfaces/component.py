"""The base classes of all components, and the fields that declare their options."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.problem import Problem, Weight, Weights


def option(default: Any = None, *, least: float | None = None, most: float | None = None) -> Any:
    """Return an attrs field for a numeric option. The value None means "choose from the data".

    Args:
        default: The value unless the user sets one.
        least: The inclusive minimum, if any.
        most: The inclusive maximum, if any.
    """
    limits = (attrs.validators.ge, least), (attrs.validators.le, most)
    validators = [make_validator(limit) for make_validator, limit in limits if limit is not None]
    return attrs.field(default=default, validator=attrs.validators.optional(validators))


def choice(*names: str, default: str | None = None) -> Any:
    """Return an attrs field for an enumerated option.

    Args:
        names: The allowed values.
        default: The value unless the user sets one. Without it, None is allowed too, and is the default.
    """
    return attrs.field(default=default, validator=attrs.validators.in_(names if default else (*names, None)))


@attrs.frozen(kw_only=True)
class Component(abc.ABC):
    """An immutable set of options with behaviour. It holds no tensors.

    Attributes:
        kind: The kind under which it is registered: "model", "hier", "obs" or "trainer".
        partners: The names of the components of other kinds to use with this one, by kind, unless others are named.
        replayable: Whether it runs only torch operations in an update, and the same ones each time. If all components
            set it, the CPU records one update and replays it. It is not inherited: a subclass must set it again.
        supports_exact_times: Whether a model or trainer takes the interval of each step into account. Data with exact
            times are refused unless both set it.
    """

    kind: ClassVar[str]
    replayable: ClassVar[bool] = False
    supports_exact_times: ClassVar[bool] = False
    partners: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = vars(cls).get("replayable", False)

    def resolve(self, problem: Problem) -> Self:
        """Return this component with values, chosen for `problem`, in place of the options that are None.

        Raises:
            OptionError: If the component does not support `problem`.
        """
        return self

    def fill(self, **defaults: Any) -> Self:
        """Return this component with `defaults` in place of the options that are None."""
        return attrs.evolve(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})


@attrs.frozen(kw_only=True)
class ParameterizedComponent(Component):
    """A component that declares weights."""

    @abc.abstractmethod
    def weights(self, problem: Problem) -> dict[str, Weight]:
        """Return the declaration of each weight of one row, by name, for the sizes in `problem`."""

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the initial weights of all subjects; by default Gaussian noise times each weight's scale.

        Args:
            problem: The description of the data.
            sample: Random points of the data, (points, delays * channels), with the newest sample first.
            rng: The source of all random draws.

        Returns:
            A tensor for each name in `weights`, of the declared shape and without an axis of rows.
        """
        specs = self.weights(problem)
        return {name: spec.scale * torch.randn(spec.shape, generator=rng) for name, spec in specs.items()}

    def constrain(self, raw: Weights, problem: Problem) -> Weights:
        """Return the weights that the other methods receive as `w`. Override it to bound or tie them, or add constants.

        Args:
            raw: The declared weights, each (rows, *shape).
            problem: The description of the data.

        Returns:
            Tensors by name, each with the rows as its first axis; by default `raw`.
        """
        return raw
