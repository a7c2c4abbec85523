"""After any sequence of operations, the next request is one that the strictest provider accepts."""

import itertools
import random

import pytest

from muntin.core.protocol.events import DeliveryEvent, ImageAttachment, UserMessageEvent
from tests.fakes.images import make_image_bytes
from tests.fakes.provider import (
    StreamBarrier,
    make_error_response,
    make_parallel_calls_response,
    make_raw_call_response,
    make_text_response,
)

OPERATION_COUNT = 30
MODEL_NAMES = ("lab/small", "lab/mistral-large", "claude/small", "claude/claude-opus-5-5")
IMAGES = (
    ImageAttachment("image/png", make_image_bytes()),
    ImageAttachment("image/png", make_image_bytes((9000, 4))),
    ImageAttachment("image/jpeg", make_image_bytes(image_format="GIF")),
    ImageAttachment("image/png", make_image_bytes()[:45]),
)


class RandomConversation:
    """Applies seeded random operations to the main session, both between turns and during them."""

    def __init__(self, gateway, seed):
        self._gateway, self._random = gateway, random.Random(seed)
        self._serial_numbers = itertools.count()

    async def run_operation(self):
        operations = [self._run_turn, self._run_turn, self._run_disturbed_turn, self._run_disturbed_turn]
        await self._random.choice([*operations, self._compact, self._restart, self._change_state])()

    def _make_response(self):
        text = self._random.choice(["", "some words here"])
        call = make_raw_call_response(
            self._random.choice(["subagents", "no such tool!"]),
            self._random.choice(["{}", "{broken"]),
            call_id=self._random.choice([None, "call_0", "functions.read:0"]),
        )
        response = make_parallel_calls_response(*[call] * self._random.randrange(3), text=text)
        return response.with_changes(
            thinking=self._random.choice(["", f"thought {next(self._serial_numbers)}"]),
            usage=self._random.choice([True, True, True, (390_000, 10)]),
        )

    def _script_message(self, *responses):
        text = f"<message {next(self._serial_numbers)}>"
        # Each is sent once, even if a compaction removes the earlier replies from the request.
        unsent_responses = iter(responses)
        self._gateway.provider.add_responses(
            text, *[lambda request: next(unsent_responses, make_text_response("ok"))] * len(responses)
        )
        self._gateway.provider.add_responses(f"User: {text}", make_text_response("a summary"))
        return text

    async def _run_turn(self):
        last_response = self._random.choice([self._make_response(), make_error_response(400)])
        await self._gateway.send_and_wait(self._script_message(self._make_response(), last_response))

    async def _run_disturbed_turn(self):
        barrier = StreamBarrier()
        receipt = await self._gateway.send_message(
            self._script_message(self._make_response().with_changes(barrier=barrier))
        )
        await barrier.wait_until_paused()
        for _ in range(self._random.randint(1, 3)):
            await self._random.choice([self._change_state, self._enqueue_images, self._stop])()
        barrier.resume_stream()
        await self._gateway.wait_for_turn_end(receipt)
        await self._wait_until_idle()

    async def _change_state(self):
        match self._random.randrange(3):
            case 0:
                await self._gateway.send_message(f"/model {self._random.choice(MODEL_NAMES)}")
            case 1:
                (self._gateway.get_workspace() / "AGENTS.md").write_text(f"Rule {next(self._serial_numbers)}")
            case 2:
                session = await self._gateway.server.agents.open_main_session()
                await session.enqueue_message(DeliveryEvent("briefing", "Three meetings"))

    async def _enqueue_images(self):
        session = await self._gateway.server.agents.open_main_session()
        images = tuple(self._random.choices(IMAGES, k=self._random.choice([0, 1, 22])))
        await session.enqueue_message(UserMessageEvent(self._script_message(), images=images))

    async def _stop(self):
        await self._gateway.send_message("/stop")

    async def _compact(self):
        await self._wait_until_idle()
        await self._gateway.send_message("/compact")

    async def _restart(self):
        await self._gateway.restart()

    async def _wait_until_idle(self):
        session = await self._gateway.server.agents.open_main_session()
        await self._gateway.wait_until(lambda: session.info.state in ("idle", "failed"))


@pytest.mark.parametrize("seed", range(4))
async def test_every_request_is_valid_after_random_operations(gateway, provider, seed):
    gateway.write_config(
        defaults='thinking = "high"',
        provider_settings='auth = "none"\n[providers.claude]\napi = "anthropic"\n'
        f'base_url = "{provider.url}"\nauth = "none"',
    )
    await gateway.send_message(f"/model {MODEL_NAMES[seed % len(MODEL_NAMES)]}")
    conversation = RandomConversation(gateway, seed)
    for _ in range(OPERATION_COUNT):
        await conversation.run_operation()
        assert provider.validation_errors == []

    provider.add_responses("last", make_text_response("fine"))
    assert (await gateway.send_and_wait("last")).reply == "fine"
