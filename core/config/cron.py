"""The `cron` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ..errors import MuntinError
from .loader import ConfigSection, Seconds
from .timezones import resolve_zone_name


def _parse_timezone(raw_name: str) -> str:
    try:
        return resolve_zone_name(raw_name)
    except MuntinError as error:
        raise ValueError(str(error)) from None


TimezoneName = Annotated[str, AfterValidator(_parse_timezone)]


class CronConfig(ConfigSection):
    timezone: TimezoneName | None = Field(
        None, description="The IANA zone of a job that names none. Else the host's."
    )
    timeout: Seconds = Field(1800, gt=0, description="How long a run may work, unless its job says.")
    budget_usd: float = Field(5, gt=0, description="Dollars that a run may spend, unless its job says.")
    max_concurrent: int = Field(32, ge=1, description="Runs at once. Further due jobs queue.")
    pause_after: int = Field(5, ge=1, description="Failed runs in a row after which a job pauses.")
    keep_runs: int = Field(100, ge=1, description="How many of each job's newest transcripts are kept.")
    keep_slots: int = Field(1000, ge=1, description="How many of each job's newest ledger rows are kept.")
