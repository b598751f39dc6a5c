"""Access to options whose default is None until a component's `resolve` sets them."""

from hdsr_core import OptionError


def require_resolved[Value](name: str, value: Value | None) -> Value:
    """Return `value`, which is that of the option `name`.

    Raises:
        OptionError: If `value` is None.
    """
    if value is None:
        raise OptionError(
            f"The option `{name}` is None, because the component is not resolved.",
            fix=f"set `{name}`, or use the component that `resolve(problem)` returns.",
        )
    return value
