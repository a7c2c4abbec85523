"""Resolution of user-supplied time zone names to IANA names."""

from difflib import get_close_matches
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

lazy from tzlocal import get_localzone_name

from ..errors import MuntinError


def resolve_zone_name(raw_name: str | None) -> str:
    """Return the IANA name for `raw_name`, ignoring case, or the host's zone if `raw_name` is empty."""
    if not raw_name:
        return _detect_host_zone()
    name = raw_name.strip().replace(" ", "_")
    try:
        return ZoneInfo(name).key
    except ZoneInfoNotFoundError, ValueError, OSError:
        zones = sorted(available_timezones())
    if matching_zones := [zone for zone in zones if zone.lower() == name.lower()]:
        return matching_zones[0]
    zones_by_city = {zone.rpartition("/")[2].lower(): zone for zone in zones}
    close_matches = get_close_matches(name.rpartition("/")[2].lower(), zones_by_city, n=1, cutoff=0.8)
    hint = (
        f"Did you mean {zones_by_city[close_matches[0]]}?"
        if close_matches
        else "Give an IANA name, such as Europe/Paris."
    )
    raise MuntinError(f"There is no time zone {raw_name}. {hint}")


def _detect_host_zone() -> str:
    try:
        return get_localzone_name() or "UTC"
    except ZoneInfoNotFoundError, ValueError:
        raise MuntinError("This host's time zone has no IANA name. Give one with --tz.") from None
