"""Selection and rotation of one agent's API keys."""

from ..boxes.credentials import CredentialStore
from ..clock import WallClock
from ..errors import MuntinError
from .catalog import ModelCatalog
from .conversation import ModelError
from .failures import FailureKind, ProviderError
from .registry import ModelTarget

type ApiKey = str | None  # None for a provider with auth = "none"

COOLDOWN_SECONDS_BY_KIND: frozendict[FailureKind, float] = frozendict(
    {"key": 3600, "quota": 3600, "limit": 60}
)


async def load_api_keys(
    target: ModelTarget, catalog: ModelCatalog, credential_store: CredentialStore
) -> list[ApiKey]:
    """Return the readable API keys of the provider of `target`, oldest first.

    Raise `MuntinError` if the provider needs a key and none is stored or readable.
    """
    if target.settings.auth == "none":
        return [None]
    profiles = credential_store.list_profiles(target.provider)
    if not profiles:
        raise ModelError(
            f"{catalog.agent_id} has no key for {target.provider}. {catalog.format_api_key_hint(target)}"
        )
    api_keys: list[ApiKey] = []
    for profile in profiles:
        try:
            api_keys.append(await credential_store.read_credential(target.provider, profile.name))
        except MuntinError:
            if not api_keys and profile is profiles[-1]:
                raise
    return api_keys


class ApiKeyPool:
    """Tracks the cooldowns of API keys across requests, so that a key that failed is tried last.

    A round is a series of attempts with no retry delay between them.
    """

    def __init__(self, clock: WallClock) -> None:
        self._clock = clock
        self._cooldown_until: dict[ApiKey, float] = {}

    def select_key(self, api_keys: list[ApiKey], round_started_at: float) -> ApiKey:
        """Return the first key with no cooldown at `round_started_at`, or else the one that expires first."""
        return min(api_keys, key=lambda api_key: max(self._cooldown_until.get(api_key, 0), round_started_at))

    def clear_cooldown(self, api_key: ApiKey) -> None:
        self._cooldown_until.pop(api_key, None)

    def rotate_key(
        self, api_keys: list[ApiKey], failed_key: ApiKey, error: ProviderError, round_started_at: float
    ) -> bool:
        """Start a cooldown if `error` is specific to `failed_key`. Return True if another key is ready.

        A key that is rejected or out of credit is also removed from `api_keys`. After a rate limit, a key is
        ready only if it had no cooldown at `round_started_at`, so each key is tried once in a round.
        """
        if error.kind not in COOLDOWN_SECONDS_BY_KIND:
            return False
        cooldown_seconds = max(error.retry_after_seconds or 0, COOLDOWN_SECONDS_BY_KIND[error.kind])
        self._cooldown_until[failed_key] = self._clock.get_time() + cooldown_seconds
        if error.kind == "limit":
            return any(self._cooldown_until.get(api_key, 0) <= round_started_at for api_key in api_keys)
        api_keys.remove(failed_key)
        return bool(api_keys)
