"""The flags that correspond to the arguments of `build`."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from hdsr_core.cli._data_options import split_names
from hdsr_core.errors import OptionError
from hdsr_core.utils.formatting import suggest_name

if TYPE_CHECKING:
    from hdsr_core.estimator import Estimator

_COMPONENT_HELP = {
    "model": "Dynamics model, as in shplrnn,hidden=150. See `hdsr plugins`.",
    "hier": "Weight sharing between subjects, such as linear or independent.",
    "obs": "Observation model.",
    "trainer": "Training loss, as in gtf,updates=500.",
}
_FLAGS: dict[str, dict[str, Any]] = {
    **{kind: {"metavar": "NAME[,OPTION=VALUE]", "help": text} for kind, text in _COMPONENT_HELP.items()},
    "features": {"type": int, "help": "Number of features per subject."},
    "drift": {"is_flag": True, "help": "Let the features vary over time within each series."},
    "preprocess": {"metavar": "OPTION=VALUE,...", "help": "Preprocessing, as in standardise=subject,stride=2."},
    "bounds": {"metavar": "[CHANNEL=]LOW,HIGH", "multiple": True, "help": "Valid range, as in 0,100 or mood=1,7."},
    "covariates": {"metavar": "A,B", "multiple": True, "help": "Labels whose effects `hdsr effects` tests."},
    "likelihood": {"metavar": "[CHANNEL=]NAME", "multiple": True, "help": "As in poisson or mood=ordinal."},
    "preset": {"metavar": "NAME", "help": "'paper' starts from the published configuration."},
    "set": {"metavar": "NAME=VALUE", "multiple": True, "help": "Any option, as in trainer.updates=500."},
}


def add_build_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to `command`, which receives them in one argument, `build_flags`, to pass to `build_estimator`."""

    @functools.wraps(command)
    def collect_flags(*args: Any, **kwargs: Any) -> Any:
        build_flags = {name: kwargs.pop(f"build_{name}") for name in _FLAGS}
        return command(*args, build_flags=build_flags, **kwargs)

    for name, attributes in reversed(_FLAGS.items()):
        click.option(f"--{name}", f"build_{name}", **attributes)(collect_flags)
    return collect_flags


def build_estimator(flags: Mapping[str, Any]) -> Estimator:
    """Return the unfitted estimator that `flags` specify. Raise `OptionError` if two flags set the same option."""
    from hdsr_core.estimator import build
    from hdsr_core.options.parsing import parse_component, parse_settings
    from hdsr_core.preprocessing.options import OTHER_CHANNELS

    settings = parse_settings(flags["set"])
    valid_names = (*_COMPONENT_HELP, "features", "noise_features", "drift", "preprocess", "covariates", "likelihood")
    for name in settings:
        if name not in valid_names:
            raise OptionError(f"Unknown setting {name!r}.", where="--set", fix=suggest_name(name, valid_names))
    for kind in _COMPONENT_HELP:
        if flags[kind] is not None:
            _merge_settings(settings, {kind: parse_component(flags[kind])})
    if flags["preprocess"] is not None:
        options = parse_component(f"preprocess,{flags['preprocess']}")
        del options["name"]
        _merge_settings(settings, {"preprocess": options})
    if flags["bounds"]:
        _merge_settings(settings, {"preprocess": {"bounds": _parse_bounds(flags["bounds"])}})
    if flags["features"] is not None:
        _merge_settings(settings, {"features": flags["features"]})
    if flags["covariates"]:
        _merge_settings(settings, {"covariates": split_names(flags["covariates"])})
    for text in flags["likelihood"]:
        channel, _, name = text.partition(",")[0].rpartition("=")
        spec = parse_component(name + "".join(text.partition(",")[1:]))
        _merge_settings(settings, {"likelihood": {channel.strip() or OTHER_CHANNELS: spec}})
    if flags["drift"]:
        _merge_settings(settings, {"drift": {}})
    return build(**settings, preset=flags["preset"])


def get_automatic_settings(estimator: Estimator) -> dict[str, Any]:
    """Return the settings that the fit resolved automatically, by the dotted names that --set accepts."""
    requested = dict(_flatten_settings(estimator.config.to_settings()))
    return {name: value for name, value in _flatten_settings(estimator.settings) if value != requested.get(name)}


def _merge_settings(settings: dict[str, Any], additions: Mapping[str, Any], prefix: str = "") -> None:
    """Merge `additions` into `settings` recursively. Raise `OptionError` if both set the same option."""
    for key, value in additions.items():
        if key not in settings:
            settings[key] = value
        elif isinstance(value, dict) and isinstance(settings[key], dict):
            _merge_settings(settings[key], value, f"{prefix}{key}.")
        else:
            raise OptionError(f"Two flags set {prefix + key!r}.", fix="set it once.")


def _parse_bounds(texts: Iterable[str]) -> Any:
    """Parse ["0,"] to (0, None), and ["0,100", "mood=1,7"] to {"*": (0, 100), "mood": (1, 7)}."""
    from hdsr_core.preprocessing.options import OTHER_CHANNELS

    intervals: dict[str, Any] = {}
    for text in texts:
        channel, _, interval = text.rpartition("=")
        try:
            low, high = (float(bound) if bound.strip() else None for bound in interval.split(","))
        except ValueError:
            fix = "write LOW,HIGH for all channels, or CHANNEL=LOW,HIGH for one. An empty LOW or HIGH means no bound."
            raise OptionError(f"Cannot parse --bounds {text!r}.", fix=fix) from None
        _merge_settings(intervals, {channel.strip() or OTHER_CHANNELS: (low, high)}, "preprocess.bounds.")
    return intervals[OTHER_CHANNELS] if list(intervals) == [OTHER_CHANNELS] else intervals


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
