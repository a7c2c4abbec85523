"""The `web_search` and `web_fetch` tools. They run in the gateway, and import aiohttp on first use."""

from functools import partial

from pydantic import Field

from ...approvals.confirm_service import ConfirmService
from ...boxes.box import Box
from ...config.store import AgentConfigView
from ...execution.addresses import list_configured_hosts, reject_private_literal
from ...policy.action import ToolAction
from ..base import BaseTool, ToolArguments, ToolContext, ToolOutput
from .url_store import PreapprovedUrlStore
lazy from .fetch import fetch_page_text, get_url_host, parse_url
lazy from .search import search_web

MAX_PAGE_CHARS = 25_000


class WebSearchArguments(ToolArguments):
    query: str = Field(min_length=1, max_length=1000)


class WebSearchTool(BaseTool[WebSearchArguments]):
    """Searches the web, and preapproves the URLs of the results for `web_fetch`."""

    name = "web_search"
    description = "Search the web. Gives titles, URLs and snippets."
    arguments_model = WebSearchArguments

    def __init__(self, box: Box, config_view: AgentConfigView, url_store: PreapprovedUrlStore) -> None:
        self._box = box
        self._config_view = config_view
        self._url_store = url_store

    async def plan_action(self, context: ToolContext, arguments: WebSearchArguments) -> ToolAction:
        return ToolAction(f"search the web for {arguments.query}")

    async def run(self, context: ToolContext, arguments: WebSearchArguments) -> ToolOutput:
        results = await search_web(self._box, self._config_view.config.web, arguments.query)
        if not results:
            return ToolOutput("No results.")
        # Stored together with the result, so that a storage error does not discard the search.
        session_key, urls = context.session.key, [result.url for result in results]
        context.session.pending_writes.add_write(
            lambda: self._url_store.record_search_urls(session_key, urls)
        )
        return ToolOutput("\n\n".join("\n".join(result).strip() for result in results), untrusted=True)


class WebFetchArguments(ToolArguments):
    url: str
    offset: int = Field(0, ge=0, description="Characters to skip")


class WebFetchTool(BaseTool[WebFetchArguments]):
    """Returns up to `MAX_PAGE_CHARS` characters of a web page as untrusted text."""

    name = "web_fetch"
    description = "Fetch a web page as markdown."
    arguments_model = WebFetchArguments

    def __init__(
        self, config_view: AgentConfigView, confirms: ConfirmService, url_store: PreapprovedUrlStore
    ) -> None:
        self._config_view = config_view
        self._confirms = confirms
        self._url_store = url_store

    async def plan_action(self, context: ToolContext, arguments: WebFetchArguments) -> ToolAction:
        raw_url = arguments.url.strip()
        url = parse_url(raw_url)
        host = get_url_host(url)
        reject_private_literal(host, self._list_configured_hosts(context))
        is_preapproved = await self._url_store.is_preapproved_url(context.session.key, raw_url)
        return ToolAction(f"fetch {url}", host=None if is_preapproved else host)

    async def run(self, context: ToolContext, arguments: WebFetchArguments) -> ToolOutput:
        text = await fetch_page_text(
            parse_url(arguments.url.strip()),
            self._list_configured_hosts(context),
            partial(self._confirms.authorize_host, context.session),
        )
        end = arguments.offset + MAX_PAGE_CHARS
        continuation_hint = (
            f"\n[{len(text) - end:,} more characters: fetch again with offset {end}.]"
            if len(text) > end
            else ""
        )
        return ToolOutput(
            text[arguments.offset : end] + continuation_hint or "(The page has no text there.)",
            untrusted=True,
        )

    def _list_configured_hosts(self, context: ToolContext) -> tuple[str, ...]:
        return list_configured_hosts(self._config_view.config.web, context.session.spec.sandbox.network)
