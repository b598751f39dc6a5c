import attrs
import cattrs
import numpy as np
import pandas as pd
import pytest

from hdsr_core import DataError
from hdsr_core.data.schema import CohortSchema, encode_time_of_day


def test_time_of_day_follows_local_time_across_a_daylight_saving_change():
    schema = CohortSchema(clock="stamps", zone="Europe/Berlin", utc_offset=3600)
    noons = pd.to_datetime(["2024-03-30 12:00", "2024-04-01 12:00"]).tz_localize(schema.zone)
    times = np.array([noon.timestamp() + 3600 for noon in noons])
    np.testing.assert_allclose(encode_time_of_day(schema, times), [[0, -1], [0, -1]], atol=1e-9)
    assert cattrs.structure(attrs.asdict(schema), CohortSchema) == schema
    with pytest.raises(DataError, match="time of day is not known"):
        encode_time_of_day(CohortSchema(), times)


def test_converted_times_denote_the_same_moments():
    times = np.array([0.0, 5, 7])
    winter, summer = (CohortSchema(clock="stamps", zone="Europe/Berlin", utc_offset=offset) for offset in (3600, 7200))
    six_beeps = CohortSchema(clock="counters", time=("day", "beep"), beeps=6)
    three_beeps = CohortSchema(clock="counters", time=("day", "beep"), beeps=3, first_beep=2)
    for target, source in ((winter, summer), (six_beeps, three_beeps)):
        columns = target.to_time_columns(target.convert_times(times, source))
        assert all(columns[name].equals(expected) for name, expected in source.to_time_columns(times).items())
