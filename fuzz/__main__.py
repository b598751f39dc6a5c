"""Fuzzes one parser: python -m fuzz PARSER DIRECTORY [libFuzzer's flags].

Each parser's module defines SEEDS, TOKENS (libFuzzer's dictionary) and `run_input`, which may raise only HDSRError.
For each other exception type and function, the first input and its traceback are saved in DIRECTORY/faults, and fuzzing
continues. A timeout or a crash of the process ends it.
"""

import importlib
import os
import sys
import traceback
import warnings
from pathlib import Path

import atheris

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "hdsr_core"
DEFAULT_FLAGS = [
    "-max_total_time=600",
    "-timeout=60",
    "-rss_limit_mb=2048",
    "-max_len=512",
    "-len_control=0",
    "-print_final_stats=1",
]


def list_jit_modules() -> list[str]:
    """Return the names of the modules with numba kernels. Numba cannot compile instrumented bytecode."""
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if "@jit" in path.read_text(encoding="utf-8")]
    return [".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts) for path in paths]


def save_fault(data: bytes, error: Exception) -> None:
    """Save `data` and the traceback, unless this exception type was already saved for the same hdsr function."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if str(PACKAGE_DIRECTORY) in frame.filename]
    location = f"{Path(frames[-1].filename).stem}-{frames[-1].name}" if frames else "harness"
    path = Path("faults", f"{type(error).__name__}-{location}")
    if not path.exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="replace")


def main(name: str, output_directory: str, *flags: str) -> None:
    for subdirectory in ("corpus", "faults"):
        Path(output_directory, subdirectory).mkdir(parents=True, exist_ok=True)
    os.chdir(output_directory)
    warnings.simplefilter("ignore")

    def test_one_input(data: bytes) -> None:
        try:
            parser.run_input(data)
        except HDSRError:
            pass
        except Exception as error:
            save_fault(data, error)

    with atheris.instrument_imports(include=["hdsr_core"], exclude=list_jit_modules()):
        from hdsr_core.errors import HDSRError

        parser = importlib.import_module(f"fuzz.{name}")
        for index, seed in enumerate(parser.SEEDS):
            Path("corpus", f"seed-{index}").write_bytes(seed.encode())
            test_one_input(seed.encode())  # triggers the lazy imports, so that they are instrumented
    escaped_tokens = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in parser.TOKENS)
    Path("words").write_text("".join(f'"{token}"\n' for token in escaped_tokens))
    atheris.Setup([name, "corpus", "-dict=words", *DEFAULT_FLAGS, *flags], test_one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
