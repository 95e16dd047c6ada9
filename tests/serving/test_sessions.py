"""However messages, turns and stalls of the client interleave, each message is dealt with once."""

import asyncio
import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextgaze import Predictor
from nextgaze.core.protocol import Config
from nextgaze.inference.device import load_model
from nextgaze.serving.service import Service
from nextgaze.serving.settings import Settings

model = cache(lambda: load_model("fast", "cpu"))
predictor = cache(lambda: Predictor(device="cpu"))
# A number is a message of so many samples. "huge" is one that is parsed on a thread.
events = st.lists(st.sampled_from([1, 1, 1, 3, 90, "bad", "huge", "turn", "block"]), max_size=20)


class Channel:
    def __init__(self, has_more):
        self.is_blocked, self.replies, self.closed = False, [], asyncio.Event()
        self.resume_reading = lambda: has_more

    def send(self, text, error=None):
        assert not self.closed.is_set()
        self.replies.append(json.loads(text))

    def close(self, code):
        self.closed.set()


async def play(transport, channel, script):
    """Returns the samples that were sent, and whether each message was a good one."""
    service, samples, is_good = Service(model(), Settings()), [], []
    async with service.running(), asyncio.timeout(20):
        session = service.open("a", transport, Config(), channel)
        for event in script:
            if event == "turn":
                await asyncio.sleep(0)
            elif event == "block":
                channel.is_blocked = not channel.is_blocked
                session.wake(0.0)
            else:
                rows = range(len(samples), len(samples) + {"bad": 0, "huge": 1}.get(event, event))
                samples += (sent := [{"t": 1 + row / 200, "gaze": [row % 9, 1]} for row in rows])
                sent = [each | {"seq": len(is_good)} for each in sent or [{"gaze": "bad"}]]
                session.receive(json.dumps(sent).encode().ljust(2**21 * (event == "huge")), None)
                is_good.append(event != "bad")
        channel.is_blocked = False
        session.leave(1012)
        await channel.closed.wait()
    return samples, is_good


@settings(max_examples=60)
@given(st.sampled_from(["http", "websocket"]), st.booleans(), events)
def test_replies_keep_their_order_and_account_for_every_message(transport, has_more, script):
    samples, is_good = asyncio.run(play(transport, channel := Channel(has_more), script))
    seqs = [reply["seq"] for reply in channel.replies]
    refused = [reply["seq"] for reply in channel.replies if "error" in reply]
    predictions = [reply for reply in channel.replies if "theta" in reply]
    assert seqs == sorted(set(seqs))
    assert refused == [seq for seq, good in enumerate(is_good) if not good]
    assert sum(reply["skipped"] + 1 for reply in predictions) == sum(is_good)
    assert transport == "websocket" or len(seqs) == len(is_good)
    if 0 < len(samples) < 600:  # later, the session may fall back by its own record
        predictor().reset()
        expected = predictor().predict(samples)["theta"]
        assert predictions[-1]["theta"] == pytest.approx(expected, abs=1e-4)
