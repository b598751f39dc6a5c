import ast
from pathlib import Path

import pytest

import hdsr_core

SOURCE_DIRECTORIES = sorted(Path(__file__).parents[1].glob("contrib/*/src"))


@pytest.mark.parametrize("source", SOURCE_DIRECTORIES, ids=lambda source: source.parent.name)
def test_contrib_package_imports_only_public_names(source):
    imported = set()
    for node in (node for file in source.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {prefix + alias.name for alias in node.names}
    hdsr_imports = {name for name in imported if name.startswith(("hdsr_core", "hdsr_plugins"))}
    assert hdsr_imports and hdsr_imports <= {f"hdsr_core.{name}" for name in hdsr_core.__all__}
