import os
import subprocess
import sys

import numpy as np

from hdsr_core.runtime.jit import jit, report_compilation
from hdsr_core.training import optimiser


def double_value(x):
    return 2 * x


def test_compiled_function_is_cached_and_releases_gil():
    compiled = jit(fastmath=True)(double_value)
    assert compiled(2) == 4
    assert compiled.stats.cache_path and compiled.targetoptions["nogil"]


def test_function_compiles_without_cache_directory():
    namespace = {}
    exec("def triple_value(x): return 3 * x", namespace)  # with no source file, numba has no cache directory
    compiled = jit(namespace["triple_value"])
    assert compiled(2) == 6
    assert compiled.stats.cache_path is None


def test_compilation_is_reported_but_a_compiled_call_is_not():
    namespace = {}
    exec("def add_one(x): return x + 1", namespace)
    compiled = jit(namespace["add_one"])
    messages = []
    with report_compilation(messages.append):
        assert compiled(compiled(1)) == 3
    assert messages == ["compiling kernels for this and later runs", ""]


def test_concurrent_processes_compile_a_kernel_once(tmp_path):
    (tmp_path / "script.py").write_text("""if True:
        import time
        from hdsr_core.runtime.jit import jit, report_compilation
        @jit
        def add_one(x): return x + 1
        print(flush=True)
        input()
        with report_compilation(lambda _: time.sleep(0.2)):
            print(add_one(1), len(add_one.stats.cache_misses))
    """)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted(process.communicate()[0] for process in processes) == ["2 0\n", "2 1\n"]


def test_newly_compiled_and_cached_kernels_give_identical_updates(tmp_path):
    """The optimiser's callees may reorder their arithmetic; see `jit`."""
    shapes = [(3,), (3, 50), (50, 3), (50,)]
    axes, matrix_entry_count = optimiser.describe_axes(shapes, rotated=True)
    generator = np.random.default_rng(0)
    bases = generator.standard_normal((2, matrix_entry_count), np.float32) / 7
    np.savez(tmp_path / "arrays.npz", axes, bases, generator.standard_normal((20, 353), np.float32))
    script = """if True:
        import numpy as np
        from hdsr_core.training.optimiser_kernels import update_parameters
        axes, bases, gradients = np.load("arrays.npz").values()
        state = np.zeros((3, 353), "f4"), bases, np.zeros((4, 3, 9), "f4"), np.zeros(4), np.zeros(2)
        edges = np.array([[0, 353], [0, len(axes)]])
        for gradient in gradients:
            state[4][0] += 1
            update_parameters(0, 1, state, axes, edges, gradient, np.array([0.1, 0.1, 0.01], "f4"), False)
        print(len(update_parameters.stats.cache_hits), [array.tolist() for array in state])
    """
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    first, second = (subprocess.check_output([sys.executable, "-c", script], **options).split() for _ in range(2))
    assert (first[0], second[0]) == ("0", "1")
    assert first[1:] == second[1:]
