import numpy as np
import pytest

from nextgaze.core.history import History
from nextgaze.core.radius import WHOLE_VIEW_DEG, Radius


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("spread_deg", [0.7, 6])
def test_the_coverage_is_reached_from_a_spread_that_is_off(coverage, spread_deg):
    radius, hits = Radius(coverage), []
    for error_deg in np.random.default_rng(0).lognormal(0, 0.5, 8000):
        radius_deg = radius.around_prediction(spread_deg, 0)
        hits.append(error_deg <= radius_deg)
        radius.learn(error_deg, radius_deg)
    assert np.mean(hits[2000:]) == pytest.approx(coverage, abs=0.01)


def test_misses_widen_a_wide_spread_by_no_more_degrees_than_a_middling_one():
    radius = Radius(0.95)
    for _ in range(60):
        radius.learn(9.0, 2.0)
    narrow, middling, wide = (radius.around_prediction(deg, 0) - deg for deg in (1, 5, 20))
    assert narrow > 1
    assert [middling, wide] == pytest.approx([5 * narrow] * 2)


def test_a_hung_tracker_widens_the_radius_and_teaches_it_nothing():
    radius, history = Radius(0.95), History()
    for _ in range(500):
        history.add_gaze((3.0, 4.0), 11)
        radius.learn(0.0, 2.0)
    assert radius.around_prediction(0.1, radius.least(history)) > 5
    history.add_gaze((9.0, 4.0), 11)
    assert radius.around_prediction(2.0, radius.least(history)) == Radius(0.95).around_prediction(
        2.0, 0
    )


def test_without_gaze_the_radius_grows_to_the_whole_view():
    radius, history, radii = Radius(0.95), History(), []
    assert radius.around_last_gaze(history, 22) == WHOLE_VIEW_DEG
    history.add_gaze((3.0, 4.0), 11)
    for _ in range(20):
        history.add_gaze(None, 100)
        radii.append(radius.around_last_gaze(history, 22))
    assert radii[0] < radii[1] < radii[5] < radii[-1] == WHOLE_VIEW_DEG
