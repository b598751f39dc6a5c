"""The `hdsr` command. The subcommand NAME is the object `command` in the module NAME.py of this package.

`hdsr --help` imports all of these modules, so they import heavy libraries only inside functions.
"""

import atexit
import gc
import importlib
import pkgutil
from typing import Any

import click

from hdsr_core.cli._streams import UserError, configure_redirected_streams
from hdsr_core.errors import HDSRError
from hdsr_core.utils.formatting import suggest_name


class _LazyCommandGroup(click.Group):
    """Imports each subcommand on demand, and reports an `HDSRError` without a traceback."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Configure memory management and streams, and run the command. Only a process's entry point calls this.

        Importing torch, pandas and numba creates half a million long-lived objects. Each full garbage collection
        traverses all of them, and the imports and the exit would trigger several. The thresholds of the young
        generations are unchanged.
        """
        gc.set_threshold(*gc.get_threshold()[:2], 200)
        atexit.register(gc.freeze)
        bytes(30 << 20)  # freeing 30 MiB raises glibc's mmap threshold, so a fit's arrays reuse heap memory
        configure_redirected_streams()
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_find_command_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _find_command_modules().get(cmd_name)
        return getattr(importlib.import_module(f"{__name__}.{module}"), "command", None) if module else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            command_names = [name for name in self.list_commands(ctx) if self.get_command(ctx, name)]
            ctx.fail(f"No such command {args[0]!r}; {suggest_name(args[0], command_names)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HDSRError as error:
            raise UserError(error) from error


def _find_command_modules() -> dict[str, str]:
    """Return the module name of each command. A trailing underscore lets a command be named after a Python keyword."""
    module_names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return {name.removesuffix("_"): name for name in module_names}


@click.group(
    "hdsr", cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="hdsr", prog_name="hdsr")
def main() -> None:
    """Fit one generative model per subject to time series from many subjects."""
