"""Snapshots of each screen and state. After a change, run pytest --snapshot-update and review them."""

from typing import NamedTuple

import pytest
from msgspec.structs import replace

from muntin.core.errors import MuntinError
from muntin.core.paths import write_private_file
from muntin.core.protocol.channels import ContactInfo
from muntin.core.protocol.confirms import GrantInfo
from muntin.core.protocol.events import (
    AssistantMessageEvent,
    DeliveryEvent,
    FileChange,
    FilesChangedEvent,
    SubagentResultEvent,
    TokenUsage,
    ToolCall,
    ToolEndedEvent,
    ToolStartedEvent,
    TurnEndedEvent,
    UserMessageEvent,
)
from muntin.core.protocol.models import DetectedProviders, DetectedServer, LocalModelInfo
from muntin.core.protocol.pushes import BannerPush
from muntin.core.protocol.sessions import HistoryMatch
from muntin.core.protocol.views import (
    BackgroundCommandInfo,
    ForwardedPort,
    GrantOption,
    PlanStep,
)
from tests.tui.screen_driver import (
    LEADER,
    MAIN_SESSION_KEY,
    NOW,
    FakeGateway,
    ScreenDriver,
    build_app,
    make_confirm,
    make_session_info,
)

pytestmark = pytest.mark.usefixtures("isolated_env")

USAGE_FIELDS = {
    "usage": TokenUsage(3900, 200, priced_usd=0.012),
    "context_tokens": 4100,
    "context_window": 200_000,
}
CHILD_FIELDS = USAGE_FIELDS | {"parent": MAIN_SESSION_KEY, "execution_location": "podman"}
MAIN_SESSION = make_session_info(
    "main", "idle", "main", **USAGE_FIELDS, model="anthropic/claude-sonnet-4-5", thinking="high"
)
SCAN_SESSION = make_session_info("repo-scan", **CHILD_FIELDS, working_since=NOW - 12, created_at=1)
RESEARCH_SESSION = make_session_info("research", "waiting", **CHILD_FIELDS, seconds=41, created_at=2)
BRIEFING_SESSION = make_session_info(
    "briefing", "done", "cron", job="briefing", seen=False, **USAGE_FIELDS, seconds=8, created_at=3
)
WORK_SESSION = make_session_info("main", "idle", "main", agent="work", model="openai/gpt-5")


def make_exec_events(call_id, command, output):
    tool_call = ToolCall(call_id, "exec", f'{{"command": "{command}"}}')
    return [
        AssistantMessageEvent("m", calls=(tool_call,)),
        ToolStartedEvent(call_id, "podman"),
        ToolEndedEvent(call_id, output, seconds=0.1),
    ]


LOGS = {
    MAIN_SESSION_KEY: [
        UserMessageEvent("Audit this repo, and research cron libraries"),
        AssistantMessageEvent("m", "I started **two** sub-agents. Keep talking while they work."),
        DeliveryEvent(
            "briefing",
            "Three meetings today, the first at 10:00.",
            usage=TokenUsage(2100, 200, priced_usd=0.01),
        ),
    ],
    SCAN_SESSION.key: [
        UserMessageEvent("List what is left to do", "parent"),
        *make_exec_events("1", "rg -n FIXME", "a.py:1\nb.py:2"),
    ],
    RESEARCH_SESSION.key: [
        UserMessageEvent("Compare cron libraries", "parent"),
        AssistantMessageEvent("m", "The old build is in the way."),
    ],
    BRIEFING_SESSION.key: [
        UserMessageEvent("Brief me", "cron"),
        AssistantMessageEvent("m", "Three meetings today, the first at 10:00."),
    ],
}
DIFF = "--- a/app.py\n+++ b/app.py\n@@ -1,40 +1,40 @@\n" + "".join(
    f"-old_{index} = load({index})\n+new_{index} = load({index}, strict=True)\n" for index in range(40)
)
GRANT_OPTIONS = (
    GrantOption("project", "edit and run in /srv/shop, sandboxed"),
    GrantOption("prefix", "any write in src/"),
)
DETECTED_PROVIDERS = DetectedProviders(
    "",
    (DetectedServer("ollama", "Ollama", "http://127.0.0.1:11434/v1", ("qwen3",)),),
    (LocalModelInfo("org/Small-4B", "trained for tools", 2600),),
    "/home/sam/.openclaw",
    "Run: sudo apt install podman",
)


def make_busy_gateway(confirms=None, **responses):
    confirms = (make_confirm(RESEARCH_SESSION),) if confirms is None else confirms
    live_texts = {SCAN_SESSION.key: "Found 14 markers, mostly in `core/`:\n\n- 9 in the parser\n- 5 in"}
    return FakeGateway(
        MAIN_SESSION,
        SCAN_SESSION,
        RESEARCH_SESSION,
        BRIEFING_SESSION,
        WORK_SESSION,
        confirms=confirms,
        logs=LOGS,
        live=live_texts,
        **responses,
    )


def make_subagents_gateway(subagent_count):
    subagents = [
        make_session_info(f"job {index}", **CHILD_FIELDS, working_since=NOW - index, created_at=index)
        for index in range(1, subagent_count + 1)
    ]
    return FakeGateway(
        MAIN_SESSION,
        *subagents,
        logs=LOGS,
        live={subagent.key: f"Reading part {subagent.label}" for subagent in subagents},
    )


def make_error_gateway():
    sessions = [
        make_session_info("lint", "failed", seen=False, outcome="failed", created_at=1),
        make_session_info(
            "deploy", "failed", seen=False, outcome="killed", execution_location="host", created_at=2
        ),
        make_session_info(
            "fetch", status="rate limited, retry 2 in 8s", queued=("use the mirror",), created_at=3
        ),
        make_session_info("later", "queued", created_at=4),
    ]
    logs = {
        sessions[0].key: [
            UserMessageEvent("Lint it", "parent"),
            TurnEndedEvent("failed", error="lab refused the key."),
        ]
    }
    banners = (
        BannerPush("config", "muntin.toml: there is no key defaults.modle. Did you mean model?", "error"),
    )
    return FakeGateway(
        MAIN_SESSION, *sessions, logs=logs, banners=banners, SendMessage=MuntinError("The disk is full.")
    )


MARKDOWN_REPLY = """## Cron libraries

**croniter** is enough: it has *no* scheduler of its own, and [good docs](https://example.org/docs).

| Library | Zones | Size |
|---|:-:|--:|
| croniter | yes | 48 kB |
| 定时器 🙂 | no | 1.2 MB |

1. Parse with `croniter`
   - refuse what never fires

> Slots are instants.

```python
def due(job, now):  # oldest first
    return [slot for slot in job.slots if slot <= now][:10]
```"""


def make_markdown_gateway():
    return FakeGateway(
        MAIN_SESSION,
        logs={
            MAIN_SESSION_KEY: [
                UserMessageEvent("Which library?"),
                AssistantMessageEvent("m", MARKDOWN_REPLY, thinking="Weigh them."),
            ]
        },
    )


PARSER_DIFF = """--- a/src/parser.py
+++ b/src/parser.py
@@ -41,3 +41,3 @@
 def parse(text: str) -> Tree:  # the entry point
-    tokens = lex(text, mode="loose")
-    return build(tokens[1:])
+    tokens = lex(text, mode="strict")
+    return build(tokens)
"""
NETWORK_REFUSAL = "network: pypi.org is not in sandbox.network"


def make_projects_gateway():
    shop_fields = USAGE_FIELDS | {
        "project": "/srv/shop",
        "branch": "fix-parser",
        "execution_location": "podman",
        "context_tokens": 61_000,
    }
    shop = make_session_info(
        "shop", "working", "main", key="agent:main:project:shop", **shop_fields, working_since=NOW - 74
    )
    shop = replace(
        shop,
        plan=(
            PlanStep("Find the off-by-one", "done"),
            PlanStep("Fix the parser", "in_progress"),
            PlanStep("Run the tests"),
        ),
        ports=(ForwardedPort(5173, 45173),),
        background_commands=(BackgroundCommandInfo(1, "npm run dev"),),
        queued=("and keep the public API",),
    )
    children = [
        make_session_info(f"fix tests in {name}", state, **shop_fields | fields, created_at=index)
        for index, (name, state, fields) in enumerate(
            [
                ("checkout", "working", {"context_tokens": 171_000, "working_since": NOW - 31}),
                ("catalog", "waiting", {"paused": True}),
                ("cart", "failed", {"outcome": "killed"}),
            ]
        )
    ]
    api = make_session_info("api", "working", "main", key="agent:main:project:api", project="/srv/api")
    install_output = f"ERROR: No matching distribution found for pytest\n[{NETWORK_REFUSAL}]"
    install_events = make_exec_events("2", "pip install pytest | tail -3", install_output)
    install_events[-1] = replace(install_events[-1], refusals=(NETWORK_REFUSAL,))
    logs = {
        shop.key: [
            UserMessageEvent("Fix the parser, and get the tests green"),
            SubagentResultEvent(
                "child",
                "fix tests in cart",
                "killed",
                "The owner killed it.",
                48,
                USAGE_FIELDS["usage"],
                changed_files=("src/cart.py",),
            ),
            *make_exec_events("1", "pytest -q | tail", "bash: line 1: pytest: command not found"),
            *install_events,
            AssistantMessageEvent("m", calls=(ToolCall("3", "edit", '{"path": "src/parser.py"}'),)),
            ToolEndedEvent("3", "Edited.", diff=PARSER_DIFF),
        ],
        children[0].key: [
            UserMessageEvent("Fix the tests in checkout", "parent"),
            *make_exec_events("1", "make fixtures", "3 fixtures written"),
            FilesChangedEvent(
                "1",
                (
                    FileChange("tests/new.json", "added"),
                    FileChange("tests/order.json", "modified"),
                    FileChange("tests/v1.json", "deleted"),
                ),
            ),
        ],
        children[1].key: [UserMessageEvent("Fix the tests in catalog", "parent")],
    }
    return FakeGateway(shop, *children, api, logs=logs, OpenSession=shop)


def make_unconfigured_gateway(**responses):
    return FakeGateway(
        replace(make_session_info("main", "idle", "main"), model=""),
        DetectProviders=DETECTED_PROVIDERS,
        **responses,
    )


class SnapshotScene(NamedTuple):
    gateway_factory: object
    steps: list  # each step is keys to press, or text to wait for


DISMISS_SUMMARY_KEYS = ("escape",)  # closes the "While you were away" summary
SCENES = {
    "empty": SnapshotScene(FakeGateway, ["You are talking to"]),
    "away": SnapshotScene(make_busy_gateway, ["While you were away"]),
    "panes": SnapshotScene(
        make_busy_gateway, [DISMISS_SUMMARY_KEYS, (*"Meanwhile, one line", "ctrl+j", *"and another")]
    ),
    "eight": SnapshotScene(lambda: make_subagents_gateway(8), []),
    "hundred": SnapshotScene(lambda: make_subagents_gateway(100), [(LEADER, "p")]),
    "grid": SnapshotScene(
        make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "space", LEADER, "1", LEADER, ".")]
    ),
    "columns": SnapshotScene(
        make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "space", LEADER, "space", "ctrl+e")]
    ),
    "zoom": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "1", LEADER, "z")]),
    "leader": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER,)]),
    "card": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "a")]),
    "card-note": SnapshotScene(
        make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "a"), "deny, note", ("r", *"use make clean")]
    ),
    "card-diff": SnapshotScene(
        lambda: make_busy_gateway(
            (
                make_confirm(
                    RESEARCH_SESSION, DIFF, body_kind="diff", tool="edit", grant_options=GRANT_OPTIONS
                ),
            )
        ),
        [DISMISS_SUMMARY_KEYS, (LEADER, "a"), "deny, note", ("down", "1", "A")],
    ),
    "projects": SnapshotScene(make_projects_gateway, ["tokens[1:]"]),
    "details": SnapshotScene(make_projects_gateway, [(LEADER, "i")]),
    "markdown": SnapshotScene(make_markdown_gateway, ["job.slots"]),
    "copy-mode": SnapshotScene(
        make_markdown_gateway, ["job.slots", (LEADER, "[", *"/slot", "enter", "k", "V", "j")]
    ),
    "high-contrast": SnapshotScene(make_markdown_gateway, ["job.slots", (LEADER, "t", *"high", "enter")]),
    "rename": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "1", LEADER, ",")]),
    "trouble": SnapshotScene(make_error_gateway, [(*"hello", "enter"), "The disk is full"]),
    "completion": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, ("/", "c", "down")]),
    "palette": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, ("ctrl+p", *"pane")]),
    "help": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "?")]),
    "overview": SnapshotScene(
        make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "w", "down", "down"), "Found 14"]
    ),
    "kill": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "1", LEADER, "k")]),
    "agents": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "g")]),
    "search": SnapshotScene(
        lambda: make_busy_gateway(
            SearchHistory=[
                HistoryMatch(
                    MAIN_SESSION_KEY, "main", 1, NOW - 7200, "Audit this repo, and research cron libraries"
                )
            ]
        ),
        [DISMISS_SUMMARY_KEYS, (LEADER, "/", *"cron"), "2h ago"],
    ),
    "grants": SnapshotScene(
        lambda: make_busy_gateway(
            ListGrants=[GrantInfo("g1", "main", "any command that starts with: pytest", None, NOW - 90)]
        ),
        [(*"/grants", "enter"), "pytest"],
    ),
    "requests": SnapshotScene(
        lambda: make_busy_gateway(
            ListContacts=[ContactInfo("telegram:2002", "default", "direct", "Sam", "waiting", NOW - 90)]
        ),
        [(*"/requests", "enter"), "telegram:2002"],
    ),
    "themes": SnapshotScene(make_busy_gateway, [DISMISS_SUMMARY_KEYS, (LEADER, "t", *"light")]),
    "first-run": SnapshotScene(make_unconfigured_gateway, ["Use Ollama"]),
    "first-run-key": SnapshotScene(
        lambda: make_unconfigured_gateway(
            ListModels=MuntinError("Anthropic refused the key. Check it, and paste it again.")
        ),
        ["Use Ollama", (*"anthropic", "enter", *"sk-wrong", "enter"), "refused the key"],
    ),
}


@pytest.mark.parametrize(
    ("scene", "size"),
    [(scene, size) for scene in SCENES for size in ("200x50", "80x24")]
    + [("card", "40x12"), ("panes", "40x12")],
)
def test_picture(snap_compare, home, scene, size):
    assert compare_scene(snap_compare, home, scene, size)


@pytest.mark.parametrize("size", ["200x50", "80x24"])
@pytest.mark.parametrize("scene", ["projects", "card-diff"])
def test_light_picture(snap_compare, home, scene, size):
    write_private_file(home.config_file, 'ui.theme = "light"')
    assert compare_scene(snap_compare, home, scene, size)


def compare_scene(snap_compare, home, scene, size):
    async def run_scene(pilot):
        screen = ScreenDriver(pilot)
        await screen.wait_until(lambda: screen.view.panes)
        await screen.wait_for_idle()
        for step in SCENES[scene].steps:
            await (screen.wait_for_text(step) if isinstance(step, str) else screen.press_keys(*step))
        transcript_views = screen.app.query("TranscriptView")
        await screen.wait_until(
            lambda: all(
                transcript_view.transcript.is_loaded
                for transcript_view in transcript_views
                if transcript_view.region
            )
        )
        await screen.wait_for_idle()
        for transcript_view in transcript_views:
            transcript_view.redraw_changes()  # bypass the redraw scheduler
        await screen.wait_for_idle()

    width, height = map(int, size.split("x"))
    return snap_compare(
        build_app(home, SCENES[scene].gateway_factory()), terminal_size=(width, height), run_before=run_scene
    )
