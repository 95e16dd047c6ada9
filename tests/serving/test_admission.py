import time

import pytest

from nextgaze.serving.scheduler import Admission


def tick(admission, late_share, sessions=100, active=None):
    admission.turns, admission.late_turns = 1000, 1000 * late_share
    return admission.tick(sessions, sessions if active is None else active)


def test_a_server_that_stays_behind_refuses_newcomers_and_then_sheds():
    admission = Admission()
    assert (tick(admission, 1), admission.is_overloaded) == (0, False)
    assert (tick(admission, 1), admission.is_overloaded, admission.limit) == (0, True, 100)
    assert (tick(admission, 1), admission.limit) == (20, 80)
    assert (tick(admission, 0, 80), admission.is_overloaded, admission.limit) == (0, False, 80)


@pytest.mark.parametrize(("waited_s", "late"), [(0.007, 0), (0.009, 2), (0.051, 3)])
def test_a_short_wait_is_late_only_for_those_whose_messages_piled_up(waited_s, late):
    (admission := Admission()).count(waited_s, [0, 1, 5])
    assert (admission.turns, admission.late_turns) == (3, late)


def test_only_sessions_that_send_are_counted_for_shedding_and_the_last_is_kept():
    admission = Admission()
    assert [tick(admission, 1, 500, active) for active in (10, 10, 10, 2, 1)] == [0, 0, 2, 1, 0]


@pytest.mark.parametrize(("is_idle", "limit"), [(False, 80 * 1.02**5), (True, float("inf"))])
def test_the_limit_rises_slowly_while_busy_and_goes_once_idle(monkeypatch, is_idle, limit):
    cpu_s = (lambda: 0.0) if is_idle else time.perf_counter
    monkeypatch.setattr("nextgaze.serving.scheduler.process_time", cpu_s)
    admission = Admission()
    for late_share in [1] * 3 + [0] * 12:
        time.sleep(0.001)
        tick(admission, late_share)
    assert admission.limit == pytest.approx(limit)


@pytest.mark.parametrize("shares", [[0.2] * 9, [1, 0] * 5], ids=["a few late", "stalls"])
def test_what_only_looks_like_overload_refuses_nobody(shares):
    admission = Admission()
    assert not any(tick(admission, share) for share in shares)
    assert admission.limit == float("inf")
