from hypothesis import given
from hypothesis import strategies as st

from hotseat.resilience.breaker import Breaker
from hotseat.resilience.settings import ResilienceSettings

FAILURE_THRESHOLD, COOLDOWN = 3, 60  # the defaults
STEPS = st.lists(st.sampled_from(["fail", "trip", "probe"]) | st.integers(0, 90), max_size=40)


class Life:
    """A breaker after some failures, requests for a probe, and waits of so many seconds."""

    def __init__(self, steps):
        self.now = 0
        self.breaker = Breaker(lambda: self.now)
        self.rests = []  # for each probe, the time since the last failure or probe
        last = 0
        for step in steps:
            if isinstance(step, int):
                self.now += step
            elif step != "probe":
                self.breaker.fail(ResilienceSettings(), trip=step == "trip")
                last = self.now
            elif self.breaker.take_probe():
                self.rests.append(self.now - last)
                last = self.now


@given(STEPS)
def test_it_opens_after_three_failures_or_a_trip_and_not_before(steps):
    opened = "trip" in steps or steps.count("fail") >= FAILURE_THRESHOLD
    assert Life(steps).breaker.closed is not opened


@given(STEPS)
def test_every_probe_follows_a_full_rest(steps):
    assert all(rest >= COOLDOWN for rest in Life(steps).rests)


@given(STEPS)
def test_one_probe_is_due_after_a_rest_whatever_became_of_the_last(steps):
    breaker = Life(["trip", *steps, int(COOLDOWN)]).breaker
    assert [breaker.take_probe(), breaker.take_probe()] == [True, False]
