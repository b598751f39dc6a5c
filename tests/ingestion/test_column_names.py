from hdsr_core.ingestion.column_names import get_natural_sort_key


def test_natural_sort_key_compares_digits_as_numbers():
    names = ["", "02", "2", "2a", "10", "s", "s2", "S2a", "s2b1", "s10", "s-1", "sa"]
    assert sorted(set(names), key=get_natural_sort_key) == names
