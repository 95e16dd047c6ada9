import numpy as np
import pytest

from nextgaze.core.calibration import (
    MAX_STILL_STEP_DEG,
    WHOLE_VIEW_DEG,
    Calibration,
    ScoreQueue,
    Scorer,
)
from nextgaze.core.history import History
from nextgaze.core.protocol import parse_config
from nextgaze.inference.bundle import find_bundle

MANIFEST = find_bundle("fast")[1]


class Wearer:
    """Drives a calibration at 100 Hz with a model that holds the last gaze, 10 ms ahead."""

    def __init__(self, queue=None, **config):
        self.calibration, self.history = Calibration(parse_config(config)), History(MANIFEST)
        self.ms, self.scores = 0.0, []
        self.scorer = Scorer(self.calibration)
        self.scorer.queue = queue
        self.scorer.on_scores.append(self.scores.append)

    def __call__(self, gaze, model_deg, horizon_ms=10.0):
        self.ms += 10
        self.history.add_gaze(gaze, 10, self.ms)
        self.history.rows.clear()
        self.scorer.add_sample(gaze, self.ms)
        radius_deg = self.calibration.radius_deg(self.history, model_deg, horizon_ms, self.ms)
        self.scorer.add_reply(*(gaze or (0, 0)), self.ms)
        return radius_deg


def zigzag(errors_deg):
    """A gaze that steps by these sizes, and so is never still."""
    theta = 0.0
    for size in errors_deg:
        theta += -size if theta > 0 else size
        yield theta, 0.0


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("off_by", [0.7, 2])
def test_the_coverage_is_reached_from_a_radius_that_is_off(coverage, off_by):
    errors_deg = np.random.default_rng(0).lognormal(0.3, 0.3, 12000)
    wearer, model_deg = Wearer(coverage=coverage), off_by * np.quantile(errors_deg, coverage)
    radii = np.array([wearer(gaze, model_deg) for gaze in zigzag(errors_deg)])
    assert np.mean(errors_deg[4001:] <= radii[4000:-1]) == pytest.approx(coverage, abs=0.01)


def test_misses_widen_a_wide_radius_by_no_more_degrees_than_a_middling_one():
    wearer = Wearer()
    for gaze in zigzag([3.0] * 200):
        wearer(gaze, 1.0)
    narrow, middling, wide = (
        wearer.calibration.radius_deg(wearer.history, deg, 10, 0) - deg for deg in (1, 10, 20)
    )
    assert 0.3 < narrow < middling == pytest.approx(wide)


def test_misses_in_saccades_count_for_coverage_and_not_for_visible_coverage():
    gazes = [
        (10.0 * min(max(at % 50 - 40, 0), 5) / 5 * (-1) ** (at // 50), 0.0) for at in range(50)
    ]
    gazes = [*gazes, *((10 - theta, 0.0) for theta, _ in gazes)] * 20
    gazes = [(theta + 0.01 * (at % 2), phi) for at, (theta, phi) in enumerate(gazes)]
    plain, visible = Wearer(), Wearer(visible_coverage=0.95)
    radii = np.array([[wearer(gaze, 1.5) for wearer in (plain, visible)] for gaze in gazes])
    assert radii[-20, 0] > 1.5 > radii[-20, 1]


def test_a_hung_tracker_widens_the_radius_and_teaches_it_nothing():
    wearer = Wearer()
    assert [wearer((3.0, 4.0), 0.1) for _ in range(500)][-1] > 5
    assert wearer((9.0, 4.0), 2.0) == pytest.approx(2.0)


def test_a_still_eye_gets_a_steady_radius_and_a_moving_one_its_own_at_once():
    wearer, rng = Wearer(), np.random.default_rng(0)
    radii = [wearer(tuple(rng.normal(0, 0.1, 2)), rng.uniform(1, 9)) for _ in range(60)]
    assert np.abs(np.diff(radii[14:])).max() == pytest.approx(MAX_STILL_STEP_DEG)
    assert wearer((3.0, 0.0), 20.0) > 12


def test_without_gaze_the_radius_grows_to_the_whole_view():
    wearer = Wearer()
    assert wearer(None, 1) == WHOLE_VIEW_DEG
    wearer((3.0, 4.0), 1)
    radii = [wearer(None, 1) for _ in range(200)]
    assert radii[0] < radii[1] < radii[50] < radii[-1] == pytest.approx(WHOLE_VIEW_DEG, abs=0.1)


def test_the_first_radius_after_a_blink_is_no_wider_than_those_during_it():
    wearer = Wearer()
    _, lost, first, second = (wearer(gaze, 40) for gaze in [(3.0, 4.0), None, (3.0, 4.0), (9.0, 4)])
    assert first <= lost < second == 40


@pytest.mark.parametrize(
    ("config", "horizon_ms", "radius_deg"),
    [
        ({"visible_coverage": 0.99}, 40, 1.5),
        ({"visible_coverage": 0.99}, 10, 0.6),
        ({"visible_coverage": 0.9}, 40, 0.2),
        ({"coverage": 0.99}, 40, 0.2),
    ],
)
def test_a_high_visible_coverage_leaves_room_for_a_microsaccade(config, horizon_ms, radius_deg):
    assert Wearer(**config)((3.0, 4.0), 0.2, horizon_ms) == pytest.approx(radius_deg)


def test_what_is_kept_for_scoring_is_bounded_whatever_is_answered():
    scorer = Scorer(calibration := Wearer().calibration)
    for index in range(20000):
        scorer.add_sample((0.0, 0.0), index * 0.0025)
        if index > 10000:
            calibration.radius_deg(History(MANIFEST), 1, 150, index * 0.0025)
            scorer.add_reply(0, 0, index * 0.0025)
        assert len(scorer._samples) + len(scorer._replies) < 160_000  # bytes


@pytest.mark.parametrize("chance", [0.05, 1])
def test_the_radius_is_the_same_whenever_a_waiting_batch_is_scored(chance):
    rng, patient, eager = np.random.default_rng(0), Wearer(), Wearer(queue := ScoreQueue())
    for gaze in zigzag(rng.lognormal(0.3, 0.3, 1500)):
        radius_deg = patient(gaze, 2.0)
        assert eager(gaze, 2.0) == radius_deg
        if rng.random() < chance:
            queue.score_some(at_least=1)
    assert radius_deg != 2.0


def test_sessions_that_are_scored_together_get_what_they_would_alone():
    """They differ in age, noise and blinks, and one never has gaze."""
    rng, queue = np.random.default_rng(0), ScoreQueue()
    alone, together = ([Wearer(q, visible_coverage=0.9) for _ in range(4)] for q in (None, queue))
    sizes = set()
    for at in range(600):
        for index, noise_deg in enumerate([2.0, 0.5, np.nan, 1.0]):
            if at >= 7 * index:
                gaze = rng.normal(10 * index, noise_deg, 2) + 6 * (at // 9 % 2)
                sample = None if np.isnan(noise_deg) or rng.random() < 0.03 else tuple(gaze)
                assert together[index](sample, 2.0, 4.0) == alone[index](sample, 2.0, 4.0)
        if at % 30 == 15:
            sizes.add(len(queue))
            queue.score_some(at_least=1)
    assert max(sizes) == 4
    for index in (0, 1, 3):
        expected, found = (np.hstack(each[index].scores[:6]) for each in (alone, together))
        assert 0 < expected[3].mean() < 1  # some frames are in saccades
        np.testing.assert_allclose(found, expected, rtol=1e-6)
