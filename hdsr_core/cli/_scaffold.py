"""Generates the package of a new plugin from the templates."""

import importlib.util
import re
from pathlib import Path

from hdsr_core import registry
from hdsr_core.errors import OptionError, PluginError, StorageError
from hdsr_core.utils.filesystem import write_atomically

CLASS_SUFFIXES = {
    "model": "Model",
    "hier": "Hierarchizer",
    "obs": "Readout",
    "trainer": "Trainer",
    "likelihood": "Likelihood",
}
"""The suffix of the generated class name, by component kind."""

MAX_NAME_CHARACTERS = 60


def write_package(name: str, kind: str, output_directory: Path) -> Path:
    """Write a package into `output_directory`, which must be new or empty. Return the component's source file."""
    import jinja2

    context = _build_template_context(name, kind)
    if output_directory.exists() and not (output_directory.is_dir() and not any(output_directory.iterdir())):
        raise StorageError(
            "The output path already exists, and is not an empty directory.",
            where=str(output_directory),
            fix="choose another directory with --out.",
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hdsr_core.cli"), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    module = context["module"]
    source_path = output_directory / "src" / module / f"{kind}.py"
    paths_by_template = {
        f"{kind}.py.j2": source_path,
        "hook.py.j2": source_path.with_name("__init__.py"),
        "test.py.j2": output_directory / "tests" / f"test_{module}.py",
        "README.md.j2": output_directory / "README.md",
        "pyproject.toml.j2": output_directory / "pyproject.toml",
    }
    for template_name, path in paths_by_template.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(environment.get_template(template_name).render(context), encoding="utf-8")
    return source_path


def _build_template_context(name: str, kind: str) -> dict[str, str]:
    """Validate `name` and return the template variables. A valid name needs no escaping in paths, TOML or Python."""
    if len(name) > MAX_NAME_CHARACTERS or not re.fullmatch(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", name):
        raise OptionError(
            f"{name!r} is not a valid package name.",
            fix=f"use up to {MAX_NAME_CHARACTERS} ASCII letters and digits, "
            "with '-', '_' or '.' between them, as in my-rnn.",
        )
    words = re.split(r"[-_.]", re.sub(r"^hdsr[-_.]", "", name.lower()))
    module = "_".join(["hdsr", *words])
    class_name = "".join(map(str.capitalize, words)) + CLASS_SUFFIXES[kind]
    if entries := registry.match_entries(kind, name):
        raise PluginError(
            f"The {kind} name {name!r} belongs to package {entries[0].distribution!r}.", fix="choose another name."
        )
    module_spec = importlib.util.find_spec(module)
    if module_spec and module_spec.origin:
        raise PluginError(f"The module {module} already exists.", where=module_spec.origin, fix="choose another name.")
    return {
        "name": name,
        "kind": kind,
        "module": module,
        "distribution": module.replace("_", "-"),
        "class_name": class_name if class_name.isidentifier() else f"My{class_name}",
    }
