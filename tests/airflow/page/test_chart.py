from hypothesis import given
from hypothesis import strategies as st

from airflow_pipeplugin.airflow.page import chart


def test_a_chart_has_round_levels_and_higher_values_higher_up():
    plot = chart.chart_of({1: 0.42, 2: 1.56, 3: 0.9})
    assert [value for value, _ in plot.levels] == [0, 0.5, 1, 1.5, 2]
    assert [point.epoch for point in sorted(plot.points, key=lambda point: point.y)] == [2, 3, 1]


@given(st.dictionaries(st.integers(1, 500), st.floats() | st.integers(-(2**63), 2**63)))
def test_any_series_fits_its_frame(series):
    plot = chart.chart_of(series)
    assert len(plot.levels) <= 7
    assert all(chart.LEFT <= point.x <= chart.RIGHT and chart.TOP <= point.y <= chart.BOTTOM for point in plot.points)
