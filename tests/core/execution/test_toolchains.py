import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from muntin.core.commands.explain_target import ExplainService
from muntin.core.config.agent import AgentConfig
from muntin.core.config.sandbox import SandboxConfig
from muntin.core.execution import registry_settings
from muntin.core.execution.container_setup import build_container_setup
from muntin.core.execution.mount_plan import MountPlan
from muntin.core.execution.mount_validation import build_toolchain_filter
from muntin.core.execution.toolchains import discover_toolchains
from muntin.core.execution.url_credentials import strip_url_credentials
from muntin.core.policy.session_spec import build_chat_spec
from muntin.core.protocol.config import CheckConfig
from muntin.core.protocol.doctor import RunDiagnostics
from muntin.core.protocol.sessions import OpenSession

CANARY_FILES = {
    ".ssh/id_ed25519": "CANARY",
    ".aws/credentials": "CANARY",
    ".npmrc": "registry=https://sam:CANARY@npm.example.com/\n//npm.example.com/:_authToken=CANARY\n",
    ".cargo/credentials.toml": 'token = "CANARY"',
    ".cargo/config.toml": '[registries.shop]\nindex = "sparse+https://crates.example.com/"\ntoken = "CANARY"',
    ".config/pip/pip.conf": "[global]\nindex-url = https://sam:CAN@ARY@pypi.example.com/simple?key=CANARY\n",
    ".config/uv/uv.toml": '[[index]]\nurl = "https://CANARY@uv.example.com/simple"\ndefault = true',
    ".config/go/env": "GOPROXY=https://sam:CANARY@go.example.com,direct\nGOAUTH=CANARY",
    ".config/mise/config.toml": '[tools]\nnode = "26"\n[env]\nTOKEN = "CANARY"',
    ".m2/settings.xml": "<settings><servers><server><password>CANARY</password></server></servers><mirrors>"
    "<mirror><id>shop</id><url>https://maven.example.com</url></mirror></mirrors></settings>",
    ".yarnrc": 'registry "https://yarn.example.com/t/CANARY/"\n_authToken "CANARY"',
    ".yarnrc.yml": "npmRegistryServer: https://berry.example.com\nnpmAuthToken: CANARY\n"
    "npmScopes: {shop: {npmAuthIdent: CANARY}}",
    ".condarc": "channels: [https://conda.example.com/t/CANARY/shop]\nproxy_servers: {http: CANARY}",
    ".config/pypoetry/config.toml": 'repositories.shop.url = "https://sam:CANARY@poetry.example.com"',
    ".config/pypoetry/auth.toml": 'http-basic.shop.password = "CANARY"',
    ".local/share/keyrings/login": "CANARY",
    ".nvm/versions/node/v26/etc/npmrc": "CANARY",
}


def write_files(root, texts_by_path, mode=0o755):
    for name, text in texts_by_path.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)


def create_symlink(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    write_files(directory := tmp_path / "sam", CANARY_FILES, mode=0o600)
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def find_mounts(home, user_home):
    """Return a function from PATH entries to the mount targets, relative to `user_home`."""
    (project := user_home / "shop").mkdir()

    def find_mounts(*directories):
        toolchains = discover_toolchains(
            {"PATH": os.pathsep.join(str(user_home / directory) for directory in directories)},
            user_home,
            project,
            mounted_paths=[project],
            untrusted_paths=[project, user_home / "other-project"],
            is_mountable=build_toolchain_filter(home),
        )
        return {os.path.relpath(target, user_home) for target in toolchains.sources_by_target}

    return find_mounts


async def open_project_with_path(tools, project, *directories):
    shell_env = {"PATH": os.pathsep.join([*map(str, directories), os.defpath])}
    request = OpenSession(project=str(project), shell_env=shell_env)
    tools.session_key = (await tools.gateway.send_request(request)).key


@pytest.mark.parametrize(
    ("directory", "files", "expected_mounts"),
    [
        (
            ".cargo/bin",
            ".cargo/bin/cargo .rustup/toolchains/a .rustup/tmp/a",
            ".cargo/bin .rustup/toolchains",
        ),
        (
            ".pyenv/shims",
            ".pyenv/shims/python .pyenv/versions/a .pyenv/cache/a",
            ".pyenv/shims .pyenv/versions",
        ),
        ("conda/bin", "conda/bin/a conda/conda-meta/state conda/lib/a conda/.condarc", "conda/bin conda/lib"),
        ("brew/bin", "brew/bin/a brew/Cellar/a brew/var/db brew/etc/my.cnf", "brew/bin brew/Cellar"),
        ("go/bin", "go/bin/go go/pkg/tool/a go/src/runtime/a", "go/bin go/pkg go/src"),
        ("go/bin", "go/bin/gopls go/pkg/mod/a go/src/private/a", "go/bin"),
        ("jdk/bin", "jdk/bin/java jdk/release jdk/conf/a", "jdk/bin jdk/release jdk/conf"),
        ("maven/bin", "maven/bin/m2.conf maven/boot/a maven/conf/settings.xml", "maven/bin maven/boot"),
        (".local/bin", ".local/bin/a .local/lib/a", ".local/bin .local/lib"),
        (".dotnet", ".dotnet/dotnet .dotnet/corefx/key .dotnet/a.json", ".dotnet/dotnet"),
        (".ssh/bin", ".ssh/bin/a", ""),
        ("", "notes/a", ""),
    ],
)
def test_discovery_mounts_only_program_directories(find_mounts, user_home, directory, files, expected_mounts):
    write_files(user_home, {name: "" if name.endswith(".json") else "#!/bin/sh" for name in files.split()})
    assert find_mounts(directory) == set(expected_mounts.split())


def test_version_that_is_symlink_mounts_its_installation(find_mounts, user_home):
    write_files(
        user_home, dict.fromkeys([".pyenv/shims/a", "python/bin/a", "python/lib/python3.15/os.py"], "")
    )
    create_symlink(user_home / ".pyenv/versions/3.15", user_home / "python")
    assert find_mounts(".pyenv/shims") == {".pyenv/shims", ".pyenv/versions", "python/bin", "python/lib"}


def test_project_symlinks_are_followed_only_into_installations(find_mounts, user_home):
    files = "python/bin/python3 python/lib/python3.15/os.py private/bin/tool private/lib/code.rb"
    forged_files = "other-project/bin/python3 other-project/lib/python3.15/os.py"
    write_files(user_home, dict.fromkeys(f"{files} {forged_files}".split(), ""))
    project = user_home / "shop"
    write_files(project, {".venv/pyvenv.cfg": f"home = {user_home}/private/bin"})
    write_files(project, {".venv/bin/script": f"#!{user_home}/private/bin/tool"})
    for index, target in enumerate(
        [".ssh/id_ed25519", "private/bin/tool", "other-project/bin/python3", ".aws"]
    ):
        create_symlink(project / f".venv/bin/link{index}", user_home / target)
    create_symlink(project / "bin", user_home / "private/bin")
    create_symlink(project / ".venv/bin/loop", project / ".venv/bin/loop")
    create_symlink(user_home / "other-project/sbin", user_home / "private/bin")
    os.mkfifo(project / ".venv/bin/fifo")
    directories = ("shop/.venv/bin", "shop/bin", "other-project/sbin")
    assert find_mounts(*directories) == set()
    create_symlink(project / ".venv/bin/python", user_home / "python/bin/python3")
    assert find_mounts(*directories) == find_mounts() == {"python/bin", "python/lib"}


async def test_client_path_and_virtual_environment_work_without_credentials(tools, project, user_home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    tool_environment = user_home / ".local/share/uv/tools/lint"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tool_environment], check=True)
    write_files(tool_environment, {"bin/lint": f"#!{tool_environment}/bin/python\nprint('linted')"})
    create_symlink(user_home / ".local/bin/lint", tool_environment / "bin/lint")
    node_prefix = user_home / ".nvm/versions/node/v26"
    write_files(
        node_prefix, {"bin/node": "#!/bin/sh\necho v26", "lib/node_modules/pnpm/cli": "#!/usr/bin/env node"}
    )
    create_symlink(node_prefix / "bin/pnpm", "../lib/node_modules/pnpm/cli")
    create_symlink(user_home / ".nvm/current", node_prefix)
    write_files(user_home, {".cargo/bin/cargo": f"#!/bin/sh\nexec {user_home}/.nvm/current/bin/node"})
    directories = [user_home / name for name in (".local/bin", ".nvm/current/bin", ".cargo/bin")]
    await open_project_with_path(tools, project, *directories)
    await tools.gateway.restart()

    output = await tools.run_command(
        "lint && pnpm && cargo && .venv/bin/python -c 'import sys; print(sys.version)'"
    )
    assert output.splitlines() == ["linted", "v26", "v26", sys.version]
    settings_paths = "/.cargo /.yarnrc.yml ~ /etc/{npmrc,conda,muntin,pip.conf,uv,mise,maven}"
    search = f"grep -rs ARY {user_home} {settings_paths}; env | grep ARY; true"
    assert await tools.run_command(search) == "[exit 0]"
    settings = await tools.run_command(
        "cat ~/.yarnrc /etc/{npmrc,conda/.condarc,pip.conf,uv/uv.toml,maven/settings.xml} /.cargo/*"
        " /.yarnrc.yml; echo $GOPROXY $POETRY_REPOSITORIES_SHOP_URL"
    )
    for host in ("npm", "pypi", "uv", "maven", "crates", "go", "yarn", "berry", "conda", "poetry"):
        assert f"https://{host}.example.com" in settings
    assert await tools.is_command_failing(f"touch {user_home}/.cargo/bin/new")
    explain_service = tools.gateway.server.handler_services[ExplainService]
    for name, expected_answer in (("bin/cargo", "yes"), ("credentials.toml", "no")):
        result = await explain_service.explain_visibility(
            tools.session_key, f"{user_home}/.cargo/{name}", None
        )
        assert result.answer == expected_answer

    write_files(user_home, {"later/bin/format": "#!/bin/sh\necho formatted"})
    create_symlink(user_home / ".local/bin/format", user_home / "later/bin/format")
    assert await tools.run_command("format") == "formatted"


@pytest.mark.parametrize("data_file_count", [0, 65])
async def test_data_in_program_directories_is_unreadable(tools, project, user_home, data_file_count):
    programs = ["bin/deploy", "greet", "tools/bin/lint", ".pyenv/shims/snake", "local/bin/node"]
    write_files(user_home, dict.fromkeys(programs, "#!/bin/sh\necho ${0##*/}"))
    data_files = [".netrc", "bin/.env", "bin/.git/config", "bin/keys/deploy", "bin/token.txt"]
    data_files += ["tools/bin/.env", "local/share/keyring"]
    data_files += [".pyenv/versions/3.15/pip.conf", *(f"bin/{index}" for index in range(data_file_count))]
    write_files(user_home, dict.fromkeys(data_files, "CANARY"))
    (user_home / "local/lib/node_modules").mkdir(parents=True)
    shutil.rmtree(user_home / ".local")
    create_symlink(user_home / ".local", user_home / "local")
    create_symlink(user_home / ".local/bin/netrc", user_home / ".netrc")
    directories = ("", "bin", "tools/bin", ".pyenv/shims", ".local/bin")
    await open_project_with_path(tools, project, *(user_home / name for name in directories))
    output = await tools.run_command(f"grep -Rsl CANARY {user_home}; deploy; greet; lint; snake; node")
    assert output.split() == ["deploy", "greet", "lint", "snake", "node"]
    explain_service = tools.gateway.server.handler_services[ExplainService]
    result = await explain_service.explain_visibility(tools.session_key, f"{user_home}/bin/.env", None)
    assert result.answer == "no"


def test_directory_that_holds_symlinked_credentials_is_not_mounted(find_mounts, user_home):
    write_files(user_home, {"dotfiles/bin/tool": "#!/bin/sh", "dotfiles/lib/netrc": "CANARY"})
    create_symlink(user_home / ".netrc", user_home / "dotfiles/lib/netrc")
    assert find_mounts("dotfiles/bin") == {"dotfiles/bin"}


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("https://sam:CAN/A,R?Y@a.example/simple#CANARY", "https://a.example/simple"),
        ("https://a.example/simple?user=sam@CANARY,CANARY", "https://a.example/simple"),
        ("sam:CANARY@a.example,https://x:y@b.example|direct", "a.example,https://b.example|direct"),
        ("https://sam:CANARY@a.example/npm/@shop/", "https://a.example/npm/@shop/"),
        ("shop=https://x@a.example https://y@b.example", "shop=https://a.example https://b.example"),
        ("https://dl.cloudsmith.io/CANARY/shop/repo/", "https://dl.cloudsmith.io/TOKEN-REMOVED/shop/repo/"),
        ("https://npm-proxy.fury.io/CANARY/shop/", "https://npm-proxy.fury.io/TOKEN-REMOVED/shop/"),
        ("https://a.example/F/shop/auth/CANARY/npm/", "https://a.example/F/shop/auth/TOKEN-REMOVED/npm/"),
        ("https://a.example/0123456789abcdef0123/simple", "https://a.example/TOKEN-REMOVED/simple"),
        ("https://a.example/glpat-aBcdEf_ghIjklmnOp/", "https://a.example/TOKEN-REMOVED/"),
        ("https://a.example/12345678-abcd-abcd-abcd-1234567890ab", "https://a.example/TOKEN-REMOVED"),
        ("https://pypi.fury.io/shop/", None),
        ("https://dl.cloudsmith.io/public/shop/repo/", None),
        ("https://a.example:8443/artifactory/api/pypi/python3-releases-virtual-2024/simple", None),
        ("https://a.example/api/v4/projects/12345678/packages/pypi/simple", None),
        ("https://download.pytorch.org/whl/cu128", None),
        ("git@github.com:", None),
        ("*.corp.example,github.com/shop/*", None),
    ],
)
def test_url_loses_credentials_and_keeps_the_rest(text, expected_text):
    assert strip_url_credentials(text) == (expected_text or text)


async def test_java_and_pnpm_are_configured_without_variables_that_print_warnings(tools, project, user_home):
    write_files(user_home, {"jdk/bin/java": "#!/bin/sh", "jdk/release": "", "jdk/conf/net.properties": ""})
    (project / "package.json").write_text("{}")
    tools.configure_defaults('sandbox.network = ["example.com"]')
    await open_project_with_path(tools, project, user_home / "jdk/bin")
    command = f"cat ~/.config/pnpm/rc {user_home}/jdk/conf/*; echo =$JAVA_TOOL_OPTIONS$npm_config_store_dir="
    lines = (await tools.run_command(command)).splitlines()
    assert lines[0] == f"store-dir={user_home}/.local/share/pnpm/store"
    assert lines[-2:] == ["https.proxyPort=3128", "=="]


async def test_missing_program_names_mount_for_model_and_doctor(tools, project, user_home):
    write_files(user_home, {".cargo/bin/cargo": "#!/bin/sh\necho built"})
    (project / "Cargo.toml").touch()
    tools.configure_defaults('sandbox.toolchains = "none"')
    await open_project_with_path(tools, project, user_home / ".cargo/bin")
    mount_list = f'["{user_home}/.cargo/bin"]'
    (hint,) = (await tools("exec", command="cargo build")).refusals
    assert f"{mount_list} to sandbox.mounts" in hint
    checks = await tools.gateway.send_request(RunDiagnostics(str(project)))
    assert [check.fix for check in checks if check.name == "project" and check.status == "warn"] == [hint]
    tools.configure_defaults('sandbox.toolchains = "none"', f"sandbox.mounts = {mount_list}")
    assert await tools.run_command("cargo build") == "built"


async def test_home_persists_per_project_and_is_clean_for_secrets(gateway, tools, project, tmp_path):
    await gateway.run_cli("auth", "add", "API_TOKEN", "--secret", input="abcdefgh12345678")
    tools.configure_defaults('sandbox.secrets = ["API_TOKEN"]', 'sandbox.env = { RUST_LOG = "info" }')
    await open_project_with_path(tools, project)
    await tools.run_command("echo cached > ~/cache")
    (directory := tmp_path / "new-tools/bin").mkdir(parents=True)
    await open_project_with_path(tools, project, directory)
    output = await tools.run_command("cat ~/cache; echo $RUST_LOG ${PATH%%:*}")
    assert output == f"cached\ninfo {directory}"

    receipt = await tools.start_call(
        "exec", command="ls ~; touch ~/token && echo done", secrets=["API_TOKEN"]
    )
    await gateway.answer_next_confirm()
    assert (await tools.wait_for_result(receipt)).output == "done\n"
    assert await tools.run_command("ls ~; find /tmp -name token") == "cache"
    await open_project_with_path(tools, shutil.copytree(project, tmp_path / "second"))
    assert await tools.run_command("ls ~") == "[exit 0]"


def test_guest_gets_no_toolchains_variables_ports_or_home(home, user_home, monkeypatch):
    write_files(user_home, {"bin/tool": ""})
    monkeypatch.setenv("PATH", str(user_home / "bin"))
    config = AgentConfig(sandbox=SandboxConfig(env={"DATABASE_URL": "x"}, host_ports=(5432,)))
    spec = build_chat_spec(config, "peer", project=str(user_home), guest="telegram:1")
    setup = build_container_setup(home, "main", spec, MountPlan(Path("/scratch"), {}), is_owner_session=False)
    assert (setup.mounts, setup.env["HOME"], spec.sandbox.host_ports) == ([], "/tmp", ())
    assert "DATABASE_URL" not in setup.env
    assert "example.com" not in "".join(setup.files.values())


def test_system_settings_and_certificates_are_copied_without_keys(tmp_path, monkeypatch):
    certificate = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n"
    files = {
        "ca.pem": f"-----BEGIN PRIVATE KEY-----\nCANARY\n-----END PRIVATE KEY-----\n{certificate}",
        "npmrc": f"cafile={tmp_path}/ca.pem\n_auth=CANARY\n",
        "gitconfig": "[core]\n\tautoCRLF = input\n[http]\n\textraHeader = CANARY\n",
        "uv/uv.toml": "system-certs = true\npublish-token = 'CANARY'",
        "pip.conf": "CANARY is not a section",
    }
    write_files(tmp_path, files)
    monkeypatch.setattr(registry_settings, "SYSTEM_CONFIG_DIRECTORY", tmp_path)
    settings = registry_settings.RegistrySettings([])
    settings.load_settings({"SSL_CERT_FILE": str(tmp_path / "ca.pem")}, None, 3128)
    assert "CANARY" not in "".join(settings.files.values())
    assert settings.files[Path(settings.env["SSL_CERT_FILE"])] == certificate
    assert (
        settings.files[Path(settings.files[Path("/etc/npmrc")].strip().removeprefix("cafile="))]
        == certificate
    )
    assert settings.files[Path("/etc/gitconfig")] == "[core]\nautocrlf = input\n"
    assert tomllib.loads(settings.files[Path("/etc/uv/uv.toml")]) == {"system-certs": True}
    assert "<port>3128</port>" in settings.files[Path("/etc/maven/settings.xml")]


@pytest.mark.parametrize(
    ("setting", "expected_error"),
    [
        ('sandbox.mounts = ["/no/such/directory"]', "/no/such/directory, which cannot be read"),
        ('[projects."/srv/shop"]\nsandbox.mounts = ["~"]', "your home directory"),
        ('sandbox.env = { PATH = "/opt" }', "use sandbox.mounts"),
        ('sandbox.env = { OPENAI_API_KEY = "x" }', "a model's key"),
        ("sandbox.host_ports = [3128]", "own proxy"),
        ("sandbox.host_ports = [80]", "from 1024 to 65535"),
    ],
)
async def test_config_check_refuses_setting_that_would_fail_later(gateway, setting, expected_error):
    gateway.write_config(defaults=setting)
    assert expected_error in str(await gateway.send_request(CheckConfig()))
