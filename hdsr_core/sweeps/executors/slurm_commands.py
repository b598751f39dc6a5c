"""Calls of SLURM's client commands, isolated from the environment variables that would change their results."""

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator

DEFAULT_MAX_ARRAY_TASKS = 1000  # SLURM's default MaxArraySize is 1,001

_FILTER_VARIABLE_PREFIXES = ("SQUEUE_", "SCANCEL_", "SCONTROL_")
_CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# The options that every submission sets or depends on, besides those of the caller.
_RESERVED_OPTIONS = ("array", "error", "no_requeue", "open_mode", "output", "signal", "wait")
# The variable of any other option is SBATCH_ and its name in upper case.
_IRREGULAR_VARIABLES = {"array": "SBATCH_ARRAY_INX", "mem": "SBATCH_MEM_PER_NODE", "time": "SBATCH_TIMELIMIT"}


def list_queued_tasks() -> set[str] | None:
    """Return the ids of this user's unfinished tasks, or None if `squeue` fails.

    Unlike `sacct`, `squeue` needs no accounting database.
    """
    result = _run_command("squeue", "--noheader", "--array", "--all", "--format=%i", f"--user={os.getuid()}")
    return set(result.stdout.split()) if result.returncode == 0 else None


def cancel_jobs(job_ids: Iterable[str]) -> None:
    """Cancel all tasks of the jobs or job arrays in `job_ids`."""
    _run_command("scancel", *job_ids)


def get_max_array_tasks() -> int:
    """Return the maximum task count of one submission to the cluster, which is 1 if job arrays are disabled."""
    configuration = _run_command("scontrol", "show", "config").stdout
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits), default=DEFAULT_MAX_ARRAY_TASKS))


def get_sbatch_variable(option_name: str) -> str:
    """Return the name of the environment variable from which `sbatch` reads the option `option_name`."""
    return _IRREGULAR_VARIABLES.get(option_name, f"SBATCH_{option_name.upper().replace('-', '_')}")


@contextlib.contextmanager
def isolate_submission(option_names: Collection[str]) -> Iterator[None]:
    """Temporarily remove from `os.environ`, which submitit passes to `sbatch`, what would override a batch script.

    That is the SBATCH_ variable of each of `option_names`, and the variables that describe an enclosing job, which
    `srun` would apply to the new one. Other variables, such as a site's SBATCH_ACCOUNT, stay in effect.
    """
    names = set(map(get_sbatch_variable, (*_RESERVED_OPTIONS, *option_names)))
    if "SLURM_JOB_ID" in os.environ:
        names |= {name for name in os.environ if name.startswith("SLURM_") and name not in _CONNECTION_VARIABLES}
    removed_variables = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(removed_variables)


def _run_command(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Run a client command without variables such as SQUEUE_PARTITION, which filter the jobs that it acts on."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTER_VARIABLE_PREFIXES)}
    return subprocess.run(arguments, capture_output=True, text=True, check=False, env=environment)
