import threading

import numpy as np
import pytest

from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.parallel import configure_execution, launch_kernel, over_rows, parallel_map


@jit
def add_to_rows(first_row, stop_row, totals, increments):
    for row in range(first_row, stop_row):
        totals[row] += increments[0] // increments[1][row]


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_consecutive_jobs_visit_each_row_once(thread_count):
    with configure_execution(thread_count):
        for row_count in [*range(1, 40), 1000]:
            visited = []
            over_rows(lambda first, stop, visited=visited: visited.extend(range(first, stop)), row_count, 1e9)
            assert sorted(visited) == list(range(row_count))


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_kernel_visits_each_row_once_between_python_tasks(thread_count):
    with configure_execution(thread_count):
        for row_count in [*range(1, 40), 100_000]:
            totals = np.zeros(row_count)
            for _ in range(10):
                launch_kernel(add_to_rows, (totals, (3.0, np.ones(row_count))), row_count, 1e9)
            assert (totals == 30).all()
            assert parallel_map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_exception_in_kernel_propagates_and_no_thread_remains():
    initial_threads = set(threading.enumerate())
    with configure_execution(3), pytest.raises(ZeroDivisionError):
        launch_kernel(add_to_rows, (np.zeros(9), (1.0, np.arange(9.0)[::-1].copy())), 9, 1e9)
    assert set(threading.enumerate()) <= initial_threads


def test_tasks_run_concurrently_and_results_keep_order():
    barrier = threading.Barrier(3, timeout=30)

    def run_task(item):
        barrier.wait()
        return parallel_map(np.negative, [item, item + 1])

    with configure_execution(3):
        assert parallel_map(run_task, range(6)) == [[-item, -item - 1] for item in range(6)]


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_exception_in_any_thread_propagates_and_pool_stays_usable(error_type):
    barrier = threading.Barrier(2, timeout=30)

    def run_task(in_main_thread):
        barrier.wait()
        if in_main_thread == (threading.current_thread() is threading.main_thread()):
            raise error_type

    with configure_execution(2):
        for in_main_thread in (True, False):
            with pytest.raises(error_type):
                parallel_map(run_task, [in_main_thread] * 2)
            assert parallel_map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_workers_exit_with_execution_context():
    initial_threads = set(threading.enumerate())
    barrier = threading.Barrier(4, timeout=30)
    with configure_execution(4):
        parallel_map(lambda _: barrier.wait(), range(4))
        assert len(set(threading.enumerate()) - initial_threads) == 3
    assert set(threading.enumerate()) <= initial_threads
