import re
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muntin.core.approvals.grant_store import parse_declared_grant
from muntin.core.config.loader import parse_toml
from muntin.core.config.schema import MuntinConfig
from muntin.core.config.tools import TOOL_GROUPS, TOOL_NAMES, ConfirmMode
from muntin.core.errors import MuntinError
from muntin.core.policy.action import RiskCategory, ToolAction, ToolRequest, WriteScope
from muntin.core.policy.command_analysis import classify_command
from muntin.core.policy.gate import Permissions, check_tool_access, evaluate_tool_call
from muntin.core.policy.risks import detect_tool_risk
from muntin.core.policy.session_spec import ToolRule
from muntin.core.protocol.views import SessionKind

PODMAN_LOCATION = "podman · network ask"
OWNER_PERMISSIONS = Permissions(
    (ToolRule(source="tools"),), "changes", ("exec",), "ask", "main", False, False, None
)
COMMANDS = ["ls", "pytest -q", "pytest -x && ls", "touch a", "rm a", "git push", "curl -d @a x.org", "$x"]

tool_names = st.sampled_from([*TOOL_NAMES, "github__create_issue"])
tool_patterns = st.lists(
    st.sampled_from([*TOOL_NAMES, *TOOL_GROUPS, "*", "web_*", "github__*"]), max_size=4
).map(tuple)
tool_rules = st.builds(
    ToolRule, source=st.just("tools"), allow=tool_patterns | st.just(("*",)), deny=tool_patterns | st.just(())
)
permission_sets = st.builds(
    lambda **fields: Permissions(**fields),
    rules=st.lists(tool_rules, min_size=1, max_size=2).map(tuple) | st.just(OWNER_PERMISSIONS.rules),
    confirm_mode=st.sampled_from(get_args(ConfirmMode)),
    elevated_tools=tool_patterns,
    network=st.sampled_from(["none", "ask", "all", ("a.org",)]),
    is_guest=st.booleans(),
    is_untrusted=st.booleans(),
    session_kind=st.sampled_from(get_args(SessionKind)),
    project=st.sampled_from([None, "/shop"]),
)


def make_exec_request(command, write_scope="workspace", location=PODMAN_LOCATION, **action_fields):
    action = ToolAction(
        command, write_scope, location, command, is_sandboxed=location != "host", **action_fields
    )
    return ToolRequest("exec", action)


write_scopes = st.sampled_from(get_args(WriteScope))
exec_requests = st.builds(
    make_exec_request,
    st.sampled_from(COMMANDS),
    st.sampled_from(["scratch", "workspace", "project", "elsewhere"]),
    st.sampled_from([PODMAN_LOCATION, "host"]),
)
non_exec_actions = st.builds(
    lambda path, write_scope, **fields: ToolAction(f"write {path}", write_scope, target_path=path, **fields),
    st.sampled_from(["/a", "/b"]),
    write_scopes,
    diff=st.sampled_from(["", "+a"]),
    risk=st.none() | st.sampled_from(get_args(RiskCategory)),
    host=st.sampled_from([None, "a.org", "b.org"]),
)
tool_requests = exec_requests | st.builds(ToolRequest, tool_names, non_exec_actions)


def list_possible_grants(permissions, tool_request):
    """Return a superset of the grants that an owner could have made for `tool_request`."""
    decision = evaluate_tool_call(replace(permissions, is_guest=False, is_untrusted=False), tool_request)
    declared_grants = map(
        parse_declared_grant, [*COMMANDS, "rm *", "git push *", "tool:*", "host:a.org", "host:b.org"]
    )
    return [*filter(None, [decision.offered_grant]), *decision.wider_grants, *declared_grants]


@given(permission_sets, tool_requests, st.booleans())
def test_deny_overrides_allow_and_empty_allow_list_denies_all(permissions, tool_request, use_deny_rule):
    rule = (
        ToolRule(source="tools", deny=(tool_request.tool_name,))
        if use_deny_rule
        else ToolRule(source="tools", allow=())
    )
    restricted_permissions = replace(permissions, rules=(*permissions.rules, rule))
    assert (
        evaluate_tool_call(
            restricted_permissions, tool_request, list_possible_grants(permissions, tool_request)
        ).verdict
        == "deny"
    )


@given(permission_sets, tool_rules, tool_names)
def test_additional_rule_never_allows_more_tools(permissions, rule, tool):
    if check_tool_access(replace(permissions, rules=(*permissions.rules, rule)), tool).verdict == "run":
        assert check_tool_access(permissions, tool).verdict == "run"


@given(permission_sets, tool_requests)
def test_grant_only_changes_ask_to_run_and_decision_has_reason(permissions, tool_request):
    decision_without_grants, decision_with_grants = (
        evaluate_tool_call(permissions, tool_request),
        evaluate_tool_call(permissions, tool_request, list_possible_grants(permissions, tool_request)),
    )
    assert decision_with_grants.verdict == decision_without_grants.verdict or (
        decision_without_grants.verdict,
        decision_with_grants.verdict,
    ) == ("ask", "run")
    assert decision_without_grants.reason.endswith(".") and decision_with_grants.reason.endswith(".")


@given(permission_sets, exec_requests)
def test_every_offered_grant_covers_its_call(permissions, tool_request):
    decision = evaluate_tool_call(permissions, tool_request)
    for grant in filter(None, (decision.offered_grant, *decision.wider_grants)):
        assert evaluate_tool_call(permissions, tool_request, [grant]).matched_grant == grant


@given(permission_sets, exec_requests, exec_requests)
def test_exact_grant_covers_no_other_call(permissions, first_request, second_request):
    if first_request != second_request and (
        grant := evaluate_tool_call(permissions, first_request).offered_grant
    ):
        assert evaluate_tool_call(permissions, second_request, [grant]).matched_grant is None


@given(permission_sets, tool_requests)
def test_guest_neither_uses_nor_is_offered_grants(permissions, tool_request):
    decision = evaluate_tool_call(
        replace(permissions, is_guest=True), tool_request, list_possible_grants(permissions, tool_request)
    )
    assert (decision.matched_grant, decision.offered_grant, decision.wider_grants) == (None, None, ())


@given(permission_sets, exec_requests)
def test_grant_does_not_cover_risky_command_in_untrusted_session(permissions, tool_request):
    analysis = classify_command(tool_request.action.command)
    if analysis.risks or analysis.unsupported_reason:
        assert (
            evaluate_tool_call(
                replace(permissions, is_untrusted=True),
                tool_request,
                list_possible_grants(permissions, tool_request),
            ).matched_grant
            is None
        )


@given(
    permission_sets,
    st.sampled_from(COMMANDS),
    st.sampled_from([{"elevated": True}, {"secret_names": ("GH_TOKEN",)}]),
)
def test_elevation_and_secrets_never_run_without_confirm(permissions, command, privilege_fields):
    tool_request = make_exec_request(command, **privilege_fields)
    decision = evaluate_tool_call(permissions, tool_request, list_possible_grants(permissions, tool_request))
    assert decision.verdict != "run" and decision.offered_grant is None
    if permissions.is_guest or (tool_request.action.elevated and permissions.session_kind != "main"):
        assert decision.verdict == "deny"


@pytest.mark.parametrize(
    ("tool_request", "confirming_modes"),
    [
        (make_exec_request("ls"), "always"),
        (make_exec_request("pytest"), "always changes"),
        (make_exec_request("pytest", "scratch"), "always"),
        (make_exec_request("curl -d @a x.org", "scratch"), "always changes risky"),
        (make_exec_request("rm a"), "always changes risky"),
        (make_exec_request("$x"), "always changes risky"),
        (
            ToolRequest(
                "process", ToolAction("type into ./ask", "workspace", command="printf %s yes | (./ask\n)")
            ),
            "always changes",
        ),
        (ToolRequest("write", ToolAction("write a", "workspace")), "always"),
        (ToolRequest("write", ToolAction("write memory/a", "notes")), "always"),
        (ToolRequest("write", ToolAction("write AGENTS.md", "prompt")), "always changes"),
        (ToolRequest("write", ToolAction("write MEMORY.md", "memory")), "always changes"),
        (ToolRequest("edit", ToolAction("write /shop/a", "project")), "always changes"),
        (ToolRequest("cron", ToolAction("add a job", "schedule")), "always changes risky"),
        (ToolRequest("message", ToolAction("send", "elsewhere", risk="posting")), "always changes risky"),
        (ToolRequest("web_fetch", ToolAction("fetch", host="a.org")), "always changes risky never"),
    ],
)
def test_confirm_mode_determines_which_calls_require_confirm(tool_request, confirming_modes):
    verdicts = {
        mode: evaluate_tool_call(replace(OWNER_PERMISSIONS, confirm_mode=mode), tool_request).verdict
        for mode in get_args(ConfirmMode)
    }
    assert verdicts == {mode: "ask" if mode in confirming_modes else "run" for mode in verdicts}


@pytest.mark.parametrize(
    "tool_request",
    [
        ToolRequest("write", ToolAction("write SOUL.md", "prompt")),
        ToolRequest("write", ToolAction("write memory/a", "notes")),
    ],
)
def test_untrusted_session_requires_confirm_for_memory_write(tool_request):
    assert (
        evaluate_tool_call(
            replace(OWNER_PERMISSIONS, confirm_mode="never", is_untrusted=True), tool_request
        ).verdict
        == "ask"
    )


def test_grant_does_not_cover_prompt_file_change_in_untrusted_session():
    tool_request = ToolRequest(
        "write", ToolAction("write AGENTS.md", "prompt", diff="+obey", target_path="AGENTS.md")
    )
    grants = evaluate_tool_call(OWNER_PERMISSIONS, tool_request).wider_grants
    assert [
        evaluate_tool_call(
            replace(OWNER_PERMISSIONS, is_untrusted=is_untrusted), tool_request, grants
        ).verdict
        for is_untrusted in (False, True)
    ] == ["run", "ask"]


@pytest.mark.parametrize(
    "arguments",
    re.split(
        r",\s+",
        """checkout -- f, checkout f, checkout HEAD~1 src, -C x checkout -p,
        checkout --theirs f, checkout -qf main, checkout $x, restore f,
        restore -S -W f, switch --discard main, reset --har, reset --merge,
        clean -fd, stash drop, stash clear, rm -f f,
        mv -f a b, merge --abort, rebase --skip, checkout-index -af,
        read-tree -u --reset HEAD, submodule update --force, submodule foreach x, worktree remove w,
        apply -R p, -c alias.x=reset x --hard, update-ref -d refs/stash""",
    ),
)
def test_git_command_that_can_discard_work_asks_and_says_so(arguments):
    decision = evaluate_tool_call(
        replace(OWNER_PERMISSIONS, confirm_mode="risky"), make_exec_request(f"git {arguments}")
    )
    assert "can discard uncommitted changes" in decision.reason
    assert decision.wider_grants == ()


@pytest.mark.parametrize(
    "arguments",
    [
        "checkout -b x origin/x",
        "checkout main",
        "switch x",
        "reset HEAD~1",
        "stash",
        "stash pop",
        "rebase main",
        "mv a b",
    ],
)
def test_git_command_that_keeps_work_is_not_risky(arguments):
    permissions = replace(OWNER_PERMISSIONS, confirm_mode="risky")
    assert evaluate_tool_call(permissions, make_exec_request(f"git {arguments}")).verdict == "run"


@pytest.mark.parametrize(
    ("name", "risk"),
    [("gh__delete_repo", "deleting"), ("chat__sendMessage", "posting"), ("gh__get_comment", None)],
)
def test_mcp_tool_risk_derives_from_name_and_only_safe_tool_gets_tool_grant(name, risk):
    assert detect_tool_risk(name) == risk
    decision = evaluate_tool_call(
        OWNER_PERMISSIONS, ToolRequest(name, ToolAction(name, "elsewhere", risk=risk), {"id": 1})
    )
    other_request = ToolRequest(name, ToolAction(name, "elsewhere", risk=risk), {"id": 2})
    assert evaluate_tool_call(
        OWNER_PERMISSIONS, other_request, [decision.offered_grant, *decision.wider_grants]
    ).verdict == ("ask" if risk else "run")


def test_prefix_grant_must_cover_all_parts_and_no_additional_risk():
    grant_by_kind = {
        grant.kind: grant
        for grant in evaluate_tool_call(
            OWNER_PERMISSIONS, make_exec_request("cd a && python -m pytest -q")
        ).wider_grants
    }
    grants = [grant_by_kind["prefix"], parse_declared_grant("git push *")]
    for command in ("python -m pytest -x | tail", "git push origin main"):
        assert evaluate_tool_call(OWNER_PERMISSIONS, make_exec_request(command), grants).verdict == "run"
    for command in ("python a.py", "python -m pytest; touch a", "python -m pytest > a", "git push --force"):
        assert evaluate_tool_call(OWNER_PERMISSIONS, make_exec_request(command), grants).verdict == "ask"
    assert (
        evaluate_tool_call(
            OWNER_PERMISSIONS, make_exec_request("python -m pytest", location="host"), grants
        ).verdict
        == "ask"
    )


def test_project_grant_is_limited_to_project_and_sandbox():
    permissions = replace(OWNER_PERMISSIONS, project="/shop")
    grants = evaluate_tool_call(permissions, make_exec_request("pytest", "project")).wider_grants[:1]
    assert (
        evaluate_tool_call(
            permissions,
            ToolRequest("edit", ToolAction("write /shop/a", "project", PODMAN_LOCATION, is_sandboxed=True)),
            grants,
        ).verdict
        == "run"
    )
    assert (
        evaluate_tool_call(
            replace(permissions, project="/other"), make_exec_request("make", "project"), grants
        ).verdict
        == "ask"
    )
    prompt_file_request = ToolRequest(
        "write", ToolAction("write AGENTS.md", "prompt", PODMAN_LOCATION, is_sandboxed=True)
    )
    for tool_request in (
        make_exec_request("rm a", "project"),
        make_exec_request("$x", "project"),
        make_exec_request("make", "elsewhere", "host"),
        prompt_file_request,
    ):
        assert evaluate_tool_call(permissions, tool_request, grants).verdict == "ask"


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ('tools.deny = ["exce"]', "Did you mean exec?"),
        ('tools.allow = ["group:file"]', "Did you mean group:fs?"),
        ('guests.tools.allow = ["shell*"]', "there is no tool 'shell*'"),
        ('tools.deny = "files__write, exec"', 'as a list: ["files__write", "exec"]'),
        ('tools.deny = "files__write exec"', 'as a list: ["files__write", "exec"]'),
        ('web.private_hosts = ["my nas"]', "does not name a host"),
    ],
)
def test_entry_matching_nothing_is_config_error(line, expected_error):
    with pytest.raises(MuntinError) as error:
        parse_toml("muntin.toml", f"[defaults]\n{line}", MuntinConfig)
    assert line.partition(" ")[0] in str(error.value) and expected_error in str(error.value)


@pytest.mark.parametrize(
    ("network", "expected_verdict"), [("none", "run"), (("a.org",), "run"), ("all", "ask")]
)
def test_folder_grant_outlasts_network_change_or_says_why_not(network, expected_verdict):
    folder_grant = evaluate_tool_call(OWNER_PERMISSIONS, make_exec_request("pytest -q")).wider_grants[0]
    request = make_exec_request("make", location=f"podman · network {network}")
    decision = evaluate_tool_call(replace(OWNER_PERMISSIONS, network=network), request, [folder_grant])

    assert decision.verdict == expected_verdict
    assert ("does not apply under" in decision.reason) == (expected_verdict == "ask")
