"""Validates SLURM options. They are written to a shell script, so they come from the caller, never from a spec."""

import os
import shlex
import shutil
from collections.abc import Mapping
from typing import Any

from hdsr_core.errors import OptionError
from hdsr_core.sweeps.executors.slurm_commands import get_sbatch_variable
from hdsr_core.utils.formatting import suggest_name

SCRIPT_OPTIONS = ("setup", "teardown")
"""The options that hold shell commands."""

_DEFAULT_OPTIONS: dict[str, Any] = {"time": 60, "cpus_per_task": 1, "job_name": "hdsr-sweep", "stderr_to_stdout": True}
_INTEGER_OPTIONS = ("time", "nodes", "ntasks_per_node", "array_parallelism", "signal_delay_s")
_GPU_COUNT_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task", "num_gpus")
_REQUIRED_COMMANDS = ("sbatch", "srun", "squeue", "scancel", "scontrol")


def resolve_slurm_options(options: Mapping[str, Any], device: str) -> dict[str, Any]:
    """Return the parameters of `submitit.SlurmExecutor` for runs on `device`: `options` over the defaults.

    Raises:
        OptionError: If an option is invalid, or if submitit or SLURM is not installed.
    """
    try:
        import submitit
    except ImportError as error:
        raise OptionError("Running on SLURM requires submitit.", fix="pip install 'hdsr[slurm]'") from error
    valid_names = sorted(submitit.SlurmExecutor._valid_parameters())
    for name in options:
        if name not in valid_names:
            raise OptionError(f"Unknown SLURM option {name!r}.", fix=suggest_name(name, valid_names))
    parameters = _DEFAULT_OPTIONS | {
        name: _convert_option(name, value) for name, value in options.items() if value is not None
    }
    # A cluster with JobRequeue=0 requeues only the jobs that request it.
    parameters["additional_parameters"] = {"requeue": True, **parameters.get("additional_parameters", {})}
    if device != "cpu":
        _request_gpu(parameters)
    for command in _REQUIRED_COMMANDS:
        if not shutil.which(command):
            raise OptionError(f"`{command}` is not on PATH.", fix="start the sweep on a cluster's login node.")
    return parameters


def _convert_option(name: str, value: Any) -> Any:
    """Return `value` in the type that submitit requires for the option `name`, or raise `OptionError`."""
    cause = f"The SLURM option {name} is {value!r}."
    if name in _INTEGER_OPTIONS and (type(value) is not int or value < 0):
        fix = "use an integer number of minutes, as in time=90." if name == "time" else "use a non-negative integer."
        raise OptionError(cause, fix=fix)
    if name == "additional_parameters" and not isinstance(value, Mapping):
        raise OptionError(cause, fix="use a mapping, as in additional_parameters.nice=100.")
    if name not in (*SCRIPT_OPTIONS, "srun_args"):
        return value
    if isinstance(value, str):
        try:
            return [value] if name in SCRIPT_OPTIONS else shlex.split(value)
        except ValueError as error:
            raise OptionError(cause, fix="close the quotation.") from error
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise OptionError(cause, fix="use a string or a list of strings.")
    return list(value)


def _request_gpu(parameters: dict[str, Any]) -> None:
    """Add one GPU to `gres`, unless `parameters` or an SBATCH_ variable already request GPUs."""
    additional_parameters = parameters["additional_parameters"]
    options = parameters | {name.replace("-", "_"): value for name, value in additional_parameters.items()}

    def get_option(name: str) -> Any:
        return options.get(name, os.environ.get(get_sbatch_variable(name)))

    resources = str(get_option("gres") or "")
    if "gpu" not in resources and not any(map(get_option, _GPU_COUNT_OPTIONS)):
        additional_parameters["gres"] = f"{resources},gpu:1".removeprefix(",")
