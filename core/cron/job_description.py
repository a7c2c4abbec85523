"""The description of a job on a confirm card."""

from itertools import islice
from textwrap import indent

from .job import MAIN_DELIVERY_TARGET, NO_DELIVERY_TARGET, CronJob
from .schedule import iter_slots_after
from .timezones import to_wall_time


def describe_job(job: CronJob, now: float, preview_count: int) -> str:
    """Describe `job` in sentences, with its first `preview_count` slots after `now`.

    Its check and its message are indented on their own lines, so neither can imitate a sentence.
    """
    lines = [f"It runs {job.schedule_description}."]
    slots = islice(iter_slots_after(job.schedule, now), preview_count)
    times = [
        f"{to_wall_time(slot, job.schedule.zone):%a %d %b %Y %H:%M:%S}".removesuffix(":00") for slot in slots
    ]
    if times:
        lines.append(f"Next: {'; '.join(times)}.")
    if job.check:
        lines += [
            "It first runs this script, and goes on only if that prints something:",
            _indent_text(job.check),
        ]
    thinking_clause = f", with thinking set to {job.thinking}" if job.thinking else ""
    lines += [f"It sends this to {job.model or 'the model'}{thinking_clause}:", _indent_text(job.message)]
    target = job.deliver or (job.creator.session if job.creator else MAIN_DELIVERY_TARGET)
    lines.append(
        "The reply is not delivered." if target == NO_DELIVERY_TARGET else f"The reply goes to {target}."
    )
    return "\n".join(lines)


def _indent_text(text: str) -> str:
    return indent(text.rstrip("\n"), "    ", lambda _: True)
