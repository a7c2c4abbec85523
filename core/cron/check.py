"""A job's check: a shell command whose output determines whether the model is called."""

import asyncio

from ..approvals.grant_store import GrantStore, parse_declared_grant
from ..boxes.context_snapshot import ContextSnapshot
from ..config.agent import AgentConfig
from ..config.store import AgentConfigView
from ..errors import MuntinError
from ..execution.errors import translate_sandbox_errors
from ..execution.output import BoundedOutputBuffer
from ..execution.pool import EnvironmentPool
from ..policy.session_spec import SessionSpec
from .job import CronJob
from .permissions import build_permission_spec, require_tool_access

CHECK_TIMEOUT_SECONDS = 60
MAX_CONCURRENT_CHECKS = 8
# Makes bash exit with the highest status of any non-final stage of a pipeline, except SIGPIPE's 141, if that
# exceeds its own. Unlike `pipefail`, it does not change how `a | grep -q b && c` is evaluated.
_PIPELINE_STATUS_PREAMBLE = (
    """if [ -n "$BASH_VERSION" ]; then _worst=0; """
    """_scan='_stages=("${PIPESTATUS[@]}"); for _stage in "${_stages[@]:0:${#_stages[@]}-1}"; do """
    """if ((_stage > _worst && _stage != 141)); then _worst=$_stage; fi; done'; """
    """trap 'exit $(($? > _worst ? $? : _worst))' EXIT; trap "$_scan" DEBUG; fi; """
)


class CheckRunner:
    """Runs each check in a new environment, with at most `MAX_CONCURRENT_CHECKS` running at a time."""

    def __init__(
        self,
        config_view: AgentConfigView,
        environments: EnvironmentPool,
        grants: GrantStore,
        context: ContextSnapshot,
    ) -> None:
        self._context = context
        self._config_view = config_view
        self._environments = environments
        self._grants = grants
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_CHECKS)

    async def run_check(self, job: CronJob, command: str) -> str:
        """Run `command` with the permissions of `job`, and return its stripped stdout.

        Raise `MuntinError` if it times out, or fails with empty stdout. As with grep, exit status 1 with
        empty stderr means no match, and is not a failure. A failure of any stage of a pipeline counts. If a
        failed command printed something, the failure is appended to its output.
        """
        async with self._semaphore:
            config = self._config_view.reload_config()
            if job.creator:
                require_tool_access(config, job, "exec")
            spec = await self._build_check_spec(config, job)
            exit_status, stdout, stderr = await self._run_command(
                spec, _PIPELINE_STATUS_PREAMBLE + command, bool(job.creator and job.creator.untrusted)
            )
        if exit_status == 0 or (exit_status == 1 and not stderr):
            return stdout
        failure = f"The check failed with status {exit_status}. {' '.join(stderr.split())[-300:]}".strip()
        if not stdout:
            raise MuntinError(failure)
        return f"{stdout}\n\n[{failure}]"

    async def _run_command(self, spec: SessionSpec, command: str, is_untrusted: bool) -> tuple[int, str, str]:
        """Run `command` in a new environment for `spec`, and return its exit status, stdout and stderr.

        If it `is_untrusted` or uses the network, its changes to prompt files, notes and skills are held.
        """
        environment = await self._environments.open_standalone_environment(spec)
        stdout_buffer = BoundedOutputBuffer(environment.secrets)
        stderr_buffer = BoundedOutputBuffer(environment.secrets)
        try:
            await asyncio.to_thread(self._context.refresh_files)
            await asyncio.to_thread(
                self._context.add_writer,
                environment,
                lambda: is_untrusted or environment.connection_count > 0,
            )
            with translate_sandbox_errors():
                process = environment.start_process(
                    command, stdout_buffer.append_chunk, stderr_buffer.append_chunk
                )
                exit_status = await asyncio.wait_for(process.wait_for_exit_code(), CHECK_TIMEOUT_SECONDS)
        except TimeoutError:
            raise MuntinError(f"The check took over {CHECK_TIMEOUT_SECONDS} s, and was killed.") from None
        finally:
            await environment.close()
            await asyncio.to_thread(self._context.remove_writer, environment)
        return exit_status, stdout_buffer.drain_text().strip(), stderr_buffer.drain_text().strip()

    async def _build_check_spec(self, config: AgentConfig, job: CronJob) -> SessionSpec:
        """Return the permissions of `job`, with `network = "ask"` replaced by the hosts in its grants.

        A check has no session, so it cannot request a confirm for a host.
        """
        spec = build_permission_spec(config, job)
        grants = map(parse_declared_grant, await self._grants.list_declared_grants(job.name))
        hosts = tuple(grant.value for grant in grants if grant.kind == "host")
        if not hosts or spec.sandbox.network != "ask":
            return spec
        return spec.model_copy(update={"sandbox": spec.sandbox.model_copy(update={"network": hosts})})
