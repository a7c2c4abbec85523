"""The lifetime of the `Session` objects that `SessionManager` loads."""

import gc

from muntin.core.protocol.events import TurnEndedEvent
from tests.core.sessions.test_subagents import start_paused_subagent
from tests.driver import MAIN_SESSION_KEY
from tests.fakes.provider import StreamBarrier, make_text_response


async def test_subagent_stays_loaded_only_until_it_reports(gateway, provider):
    sessions, barrier = (await gateway.server.agents.get_agent()).sessions, StreamBarrier()

    def collect_loaded_keys():
        gc.collect()
        return {session.key for session in sessions.loaded_sessions}

    provider.add_responses("ended. Status", make_text_response("Noted."))
    child_info = await start_paused_subagent(gateway, "child", barrier)
    assert collect_loaded_keys() == {MAIN_SESSION_KEY, child_info.key}

    barrier.resume_stream()
    await gateway.wait_for_event(MAIN_SESSION_KEY, TurnEndedEvent, count=2)

    assert collect_loaded_keys() == {MAIN_SESSION_KEY}
    assert (await sessions.find_session(child_info.key)).info.state == "done"
