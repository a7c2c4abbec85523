"""Follow the runs of a cron job, reconnecting if the gateway restarts."""

from collections.abc import Iterator

from ...core.protocol.cron import JobInfo, ListRuns, RunInfo
from ...core.protocol.pushes import JobChangedPush, OverviewPush
from ...core.protocol.session_key import SessionKey
from ...core.protocol.sessions import AttachClient
from ..client.errors import GatewayDisconnectedError
from ..text.glyphs import GLYPHS
from ..text.jobs import format_run_summary, format_slot_time
from ..text.summaries import join_with_dots
from . import log_tail
from .client import BlockingGatewayClient, connect_gateway
from .output import print_stdout

MAX_REPLAYED_EVENTS = 499  # for a run that is already in progress or finished


def follow_runs(job: JobInfo, after_run_id: int, *, quiet: bool) -> Iterator[RunInfo]:
    """Yield each ledger row of `job` after `after_run_id` when its run ends, and print it unless `quiet`."""
    client, last_streamed_run_id = connect_gateway(), 0
    while True:
        try:
            for run_info in _iter_run_updates(client, job, after_run_id):
                if (
                    not quiet
                    and run_info.id > last_streamed_run_id
                    and run_info.session
                    and SessionKey.parse(run_info.session).is_cron_run
                ):
                    last_streamed_run_id = run_info.id
                    _print_run_header(run_info, run_info.session)
                    log_tail.tail_session(run_info.session, MAX_REPLAYED_EVENTS)
                if run_info.outcome:
                    if not quiet:
                        _print_run_header(run_info, format_run_summary(run_info))
                    after_run_id = run_info.id
                    yield run_info
        except GatewayDisconnectedError:
            client = log_tail.reconnect_gateway(job.name)


def _print_run_header(run_info: RunInfo, text: str) -> None:
    print_stdout(f"{GLYPHS.rule * 2} {join_with_dots(format_slot_time(run_info.slot), text)}")


def _iter_run_updates(client: BlockingGatewayClient, job: JobInfo, after_run_id: int) -> Iterator[RunInfo]:
    """Yield the ledger rows after `after_run_id` in order.

    An unfinished row is yielded again at each change.
    """
    with client:
        client.send_request(AttachClient())
        for push in client.iter_pushes():
            log_tail.reject_replaced_box(push, job.agent)
            if isinstance(push, OverviewPush) or push == JobChangedPush(job.agent, job.name):
                for run_info in client.send_request(ListRuns(job.name, job.agent, after=after_run_id)):
                    yield run_info
                    if run_info.outcome is None:
                        break
                    after_run_id = run_info.id
