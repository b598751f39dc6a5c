import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from hdsr_core import DataError, FitError, HDSRError, OptionError, PluginError, StorageError, registry


def test_message_lists_cause_location_and_fix():
    assert str(DataError("Cause.", where="a.csv", fix="retry.")) == "Cause.\n  where: a.csv\n  fix: retry."
    assert str(DataError("Cause.")) == "Cause."


@pytest.mark.parametrize("error_type", [HDSRError, DataError, FitError, OptionError, PluginError, StorageError])
def test_pickling_preserves_type_message_and_attributes(error_type):
    error = error_type("Cause.", where="a.csv", fix="retry.")
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is error_type
    assert str(restored) == str(error)
    assert (restored.cause, restored.where, restored.fix) == ("Cause.", "a.csv", "retry.")


def test_error_from_worker_process_keeps_its_attributes():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        error = pool.submit(registry.list_names, "modle").exception()
    assert isinstance(error, OptionError)
    assert (error.cause, error.where, error.fix) == ("Unknown component kind 'modle'.", None, "did you mean 'model'?")
