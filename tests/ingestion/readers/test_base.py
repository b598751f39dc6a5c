"""Readers that users register."""

import pandas as pd
from numpy.testing import assert_array_equal

from hdsr_core import Reader, read, registry


def test_registered_reader_is_selected_by_suffix(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @registry.register("json")
    class JsonReader(Reader):
        suffixes = (".json",)

        def read(self, path, options):
            return pd.read_json(path)

    (tmp_path / "a.json").write_text('[{"id": "a", "x": 1.5}, {"id": "a", "x": 0.5}]')
    assert_array_equal(read(tmp_path / "a.json")["a"], [[1.5], [0.5]])
