"""Print a results file as a table, then muntin's ratios to the best peer. Exit 1 if a goal is missed."""

import json
import sys
from pathlib import Path

METRIC_PATHS_BY_LABEL = {  # label: dotted paths into a peer's result
    "version": ["version"],
    "install MB": ["install_mb"],
    "first run: ready s": ["startup.first_run.ready_s"],
    "cold: echo / ready s": ["startup.cold.echo_s", "startup.cold.ready_s"],
    "cold: CPU s": ["startup.cold.cpu_s"],
    "service up: echo s / CPU s": ["startup.service_running.echo_s", "startup.service_running.cpu_s"],
    "idle: PSS MB": ["idle.pss_mb"],
    "idle: CPU s per 10 s": ["idle.cpu_s"],
    "idle: echo p50 / p95 ms": ["idle.echo_ms.p50", "idle.echo_ms.p95"],
    "Enter to request: first / later ms": ["turns.first_ms", "turns.later_ms"],
    "first request: bytes / tools": ["turns.first_request.bytes", "turns.first_request.tools"],
    "stream: CPU s": ["stream.cpu_s"],
    "stream: terminal bytes": ["stream.terminal_bytes"],
    "stream: token lag p50 / p95 ms": ["stream.token_lag_ms.p50", "stream.token_lag_ms.p95"],
    "stream: last token ms": ["stream.last_token_lag_ms"],
    "stream + typing: CPU s": ["stream_typing.cpu_s"],
    "stream + typing: echo p50 / p95 ms": ["stream_typing.echo_ms.p50", "stream_typing.echo_ms.p95"],
    "PSS after both streams MB": ["stream_typing.pss_mb"],
    "sub-agents: at once": ["subagents.most_at_once"],
    "sub-agents: all started s": ["subagents.all_started_s"],
    "sub-agents: CPU s / until quiet": ["subagents.cpu_s", "subagents.cpu_until_quiet_s"],
    "sub-agents: peak PSS MB": ["subagents.peak_pss_mb"],
    "sub-agents: echo p50 / p95 ms": ["subagents.echo_ms.p50", "subagents.echo_ms.p95"],
    "sub-agents: live text, default / opened": [
        "subagents.live_text_by_default",
        "subagents.live_text_after_peek",
    ],
    "load average: startup / stream": ["load_average.startup", "load_average.stream"],
    "error": ["error"],
}
PEERS_WITH_SUBAGENTS = ("openclaw", "opencode", "codex", "hermes", "hermes-tui", "vibe", "vibe-rust")
NON_NATIVE_PEERS = tuple(peer_name for peer_name in PEERS_WITH_SUBAGENTS if peer_name != "codex")
PEERS_WITH_EIGHT_SUBAGENTS = ("openclaw", "opencode", "codex", "hermes", "hermes-tui")
GOALS = [  # metric path, maximum ratio, and the peers whose best value is the denominator
    ("startup.cold.echo_s", 0.5, NON_NATIVE_PEERS),
    ("turns.later_ms", 0.5, PEERS_WITH_SUBAGENTS),
    ("turns.first_request.bytes", 0.33, PEERS_WITH_SUBAGENTS),
    ("stream.cpu_s", 0.5, PEERS_WITH_SUBAGENTS),
    ("stream.terminal_bytes", 0.5, PEERS_WITH_SUBAGENTS),
    ("stream.token_lag_ms.p95", 1.0, ("openclaw",)),
    ("subagents.cpu_s", 0.5, PEERS_WITH_EIGHT_SUBAGENTS),
    ("subagents.all_started_s", 0.5, PEERS_WITH_EIGHT_SUBAGENTS),
    ("subagents.echo_ms.p95", 0.5, ("opencode",)),
    ("subagents.peak_pss_mb", 0.5, ("codex",)),
    ("idle.pss_mb", 0.5, ("codex",)),
]


def get_metric(results: dict, peer_name: str, path: str) -> float | None:
    value = results.get(peer_name)
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def print_table(results: dict) -> None:
    peer_names = sorted(results)
    print("| |", " | ".join(peer_names), "|")
    print("|---" * (len(peer_names) + 1) + "|")
    for label, paths in METRIC_PATHS_BY_LABEL.items():
        cells = ([get_metric(results, peer_name, path) for path in paths] for peer_name in peer_names)
        formatted_cells = (
            " / ".join("-" if value is None else str(value) for value in cell) for cell in cells
        )
        print(f"| {label} |", " | ".join(formatted_cells), "|")


def main() -> int:
    results = json.loads(Path(sys.argv[1]).read_text())
    print_table(results)
    live_pane_count = get_metric(results, "muntin", "subagents.live_text_by_default")
    print(f"sub-agents live at once: {live_pane_count}, goal 8")
    missed_goals = [] if live_pane_count == 8 else ["live panes"]
    for path, max_ratio, peer_names in GOALS:
        muntin_value = get_metric(results, "muntin", path)
        peer_values = [
            (value, peer_name) for peer_name in peer_names if (value := get_metric(results, peer_name, path))
        ]
        if muntin_value is None or not peer_values:
            print(f"{path}: not measured")
            missed_goals.append(path)
            continue
        best_value, peer_name = min(peer_values)
        ratio = muntin_value / best_value
        print(f"{path}: {muntin_value} against {peer_name}'s {best_value} = {ratio:.2f}, goal {max_ratio}")
        if ratio > max_ratio:
            missed_goals.append(path)
    print(f"{len(missed_goals)} of {len(GOALS) + 1} goals missed", *missed_goals)
    return bool(missed_goals)


if __name__ == "__main__":
    sys.exit(main())
