"""The checks of `muntin doctor` that start the container in which an agent's commands would run."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import MuntinError
from ..execution.environment import ExecutionEnvironment
from ..execution.errors import translate_sandbox_errors
from ..execution.failure_hints import describe_group_access
from ..execution.missing_programs import describe_missing_program
from ..execution.pool import EnvironmentPool
from ..policy.session_spec import SessionSpec
from ..protocol.doctor import DiagnosticCheck

_PROGRAM_TIMEOUT_SECONDS = 20
# The command that must work if a project has the file. Each runs in /, so that it loads no project's code.
_COMMANDS_BY_MARKER = {
    "pyproject.toml": "python3 --version",
    "requirements.txt": "python3 --version",
    "uv.lock": "uv --version",
    "poetry.lock": "poetry --version",
    "package.json": "node --version",
    "package-lock.json": "npm --version",
    "pnpm-lock.yaml": "pnpm --version",
    "yarn.lock": "yarn --version",
    "bun.lock": "bun --version",
    "Cargo.toml": "cargo --version",
    "go.mod": "go version",
    "pom.xml": "mvn --version",
    "gradlew": "java -version",
    "Gemfile": "bundle --version",
    "Makefile": "make --version",
    ".git": "git --version",
}


async def check_agent_container(
    environments: EnvironmentPool, agent_id: str, spec: SessionSpec, host_path: str
) -> list[DiagnosticCheck]:
    """Check the image and the project of `spec` in a container. `host_path` is the owner's PATH."""
    if not spec.sandboxed or not (spec.project or spec.sandbox.image):
        return []
    try:
        environment = await environments.open_standalone_environment(spec)
    except MuntinError as error:
        return [DiagnosticCheck("project" if spec.project else "image", "fail", f"{agent_id}: {error}")]
    try:
        with translate_sandbox_errors():
            if spec.project:
                async with environment.git.track_changes():
                    return await _check_project(environment, Path(spec.project), host_path)
        return [DiagnosticCheck("image", "ok", f"{agent_id}: {spec.sandbox.image} starts.")]
    finally:
        await environment.close()


async def _check_project(
    environment: ExecutionEnvironment, project: Path, host_path: str
) -> list[DiagnosticCheck]:
    config, checks, working_programs = environment.spec.sandbox, [], []
    if config.workspace_access == "rw" and await _find_failure(environment, "test -w ."):
        fix = describe_group_access(project) or "Check its owner and its permissions."
        checks.append(DiagnosticCheck("project", "warn", f"A container cannot write to {project}.", fix))
    for program, command in dict(_iter_required_commands(project)).items():
        if not (failure := await _find_failure(environment, f"cd / && {command}")):
            working_programs.append(program.removeprefix(f"{project}/"))
            continue
        if config.image:
            fix = f"Add it to the image {config.image}."
        else:
            fix = describe_missing_program(program, project, host_path, environment.is_visible) or (
                ""
                if shutil.which(program, path=host_path)
                else f"Install {program}, which your shell lacks too."
            )
        checks.append(
            DiagnosticCheck("project", "warn", f"{program} does not run in the sandbox: {failure}", fix)
        )
    summary = f"these run in the sandbox: {', '.join(working_programs)}" if working_programs else "it mounts"
    return [DiagnosticCheck("project", "ok", f"{project}: {summary}."), *checks]


def _iter_required_commands(project: Path) -> Iterator[tuple[str, str]]:
    """Yield each program that `project` needs, with the command that tests it."""
    for marker, command in _COMMANDS_BY_MARKER.items():
        if os.path.lexists(project / marker):
            yield command.split()[0], command
    for config_path in sorted(project.glob("*/pyvenv.cfg")):
        interpreter = str(config_path.parent / "bin/python")  # a project's own file, so it is not run
        yield interpreter, shlex.join(["ls", "-L", interpreter])


async def _find_failure(environment: ExecutionEnvironment, command: str) -> str | None:
    """Run `command`. Return None if it succeeds, else its last line of output."""
    output_tail = bytearray()

    def append_output(data: bytes) -> None:
        output_tail[:] = (output_tail + data)[-500:]

    process = environment.start_process(command, append_output)
    await process.wait_until_finished(_PROGRAM_TIMEOUT_SECONDS)
    if process.is_running:
        await process.kill()
        return f"it timed out after {_PROGRAM_TIMEOUT_SECONDS} s."
    if exit_code := await process.wait_for_exit_code():
        return output_tail.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {exit_code}"
    return None
