"""The `write` and `edit` tools."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic import Field, model_validator

from ...sandbox.worker.frames import MAX_FILE_BYTES
from ..errors import MuntinError
from ..execution.mount_plan import format_execution_location
from ..execution.secret_masks import SecretMasker
from ..policy.action import ToolAction, WriteScope
from ..protocol.events import FileView, ToolEndedEvent
from ..storage.event_store import ContextEntry
from .base import ToolArguments, ToolContext, ToolOutput
from .diffs import format_unified_diff
from .file_text import FileText
from .file_views import compute_digest, find_overwrite_error
from .files import FileTool, PathArguments, format_path, load_file, suggest_path
lazy from ...sandbox.worker_client import PathInfo
lazy from ..execution.environment import ExecutionEnvironment
lazy from .similar_paths import find_similar_path
lazy from .text_replacement import replace_text

MAX_REPLACEMENTS = 200
_write_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class WriteArguments(PathArguments):
    content: str


class Replacement(ToolArguments):
    old: str = Field(min_length=1)
    new: str
    all: bool = False


class EditArguments(PathArguments):
    old: str | None = None
    new: str | None = None
    all: bool = False
    edits: list[Replacement] = Field([], max_length=MAX_REPLACEMENTS)

    @model_validator(mode="after")
    def _require_replacement(self) -> Self:
        if (self.old or self.new or not self.edits) and (not self.old or self.new is None):
            raise ValueError("give a non-empty `old` together with `new`, or `edits`")
        return self

    def list_replacements(self) -> list[Replacement]:
        return [Replacement(old=self.old, new=self.new or ""), *self.edits] if self.old else self.edits


class _PreparedWrite(NamedTuple):
    data: bytes
    diff: str  # masked
    old_digest: str  # "" if the file does not exist
    is_content_known: bool  # whether the model knows all of `data`
    note: str
    placeholders: tuple[str, ...]  # those of `data`, in order


class FileMutationTool[ArgumentsT: PathArguments](FileTool[ArgumentsT]):
    """The base of the tools that write a file.

    The write goes to the path that was authorized, and only if its content has not changed meanwhile.
    """

    @abstractmethod
    async def check_missing_path(self, environment: ExecutionEnvironment, arguments: ArgumentsT) -> None:
        """Raise `MuntinError` unless the call may create its path."""

    @abstractmethod
    def build_new_text(
        self, file: FileText, arguments: ArgumentsT, overwrite_error: str | None
    ) -> tuple[str, str]:
        """Return the new text of `file`, and a note for the result. See `find_overwrite_error`."""

    async def plan_action(self, context: ToolContext, arguments: ArgumentsT) -> ToolAction:
        async with self._resolve_path(context.session, arguments) as (environment, path_info):
            write_scope = _require_write_scope(environment, path_info)
            arguments._planned_path = path_info.path
            if path_info.kind == "missing":
                await self.check_missing_path(environment, arguments)
            prepared_write = await self._prepare_write(context, environment, path_info, arguments)
        return ToolAction(
            f"write {path_info.path}",
            write_scope,
            format_execution_location(context.session.spec),
            diff=prepared_write.diff,
            is_sandboxed=context.session.spec.sandboxed,
            target_path=path_info.path,
        )

    async def run(self, context: ToolContext, arguments: ArgumentsT) -> ToolOutput:
        # Serialize writes to one path across sessions, so that concurrent edits all succeed.
        lock = _write_locks.setdefault(arguments._planned_path or "", asyncio.Lock())
        async with lock, self._resolve_path(context.session, arguments) as (environment, path_info):
            if (path := path_info.path) != arguments._planned_path:
                raise MuntinError(
                    f"{arguments.path} now resolves to {path}, not to the authorized path. "
                    "Nothing was written."
                )
            data, diff, old_digest, is_content_known, note, placeholders = await self._prepare_write(
                context, environment, path_info, arguments
            )
            if (digest := compute_digest(data)) != old_digest:
                async with environment.git.track_changes():
                    await environment.worker.write_file(
                        path, data.decode(errors="surrogateescape"), old_digest
                    )
                note += "".join(f"\n[{git_note}]" for git_note in environment.git.drain_notes())
        summary = "Unchanged:" if digest == old_digest else "Changed" if old_digest else "Created"
        view = FileView(
            path, digest, end=None if is_content_known else 0, is_written=True, placeholders=placeholders
        )
        return ToolOutput(f"{summary} {path}{note}", diff=diff, file_view=view)

    async def _prepare_write(
        self,
        context: ToolContext,
        environment: ExecutionEnvironment,
        path_info: PathInfo,
        arguments: ArgumentsT,
    ) -> _PreparedWrite:
        if path_info.kind == "folder" or arguments.path.endswith("/"):
            raise MuntinError(
                f"{arguments.path} is a directory. Name a file; missing parent directories are created."
            )
        size_error = MuntinError(
            f"Cannot {self.name} {arguments.path}: the limit is {MAX_FILE_BYTES >> 20} MB. Use a command."
        )
        if path_info.size > MAX_FILE_BYTES:
            raise size_error
        path, exists = path_info.path, path_info.kind == "file"
        old_data, masker = (
            await load_file(environment, path) if exists else (b"", SecretMasker(environment.secrets))
        )
        entries, secret_names = (
            list(await context.session.event_log.load_context()),
            list(environment.secrets),
        )

        def build_write() -> _PreparedWrite:
            file = FileText(arguments.path, old_data, masker)
            _reject_renumbered_placeholders(file, path, compute_digest(old_data), entries)
            overwrite_error = find_overwrite_error(entries, path, old_data)
            new_text, note = self.build_new_text(file, arguments, overwrite_error)
            _reject_copied_placeholders(file, new_text, secret_names, entries)
            if len(data := file.encode_text(new_text)) > MAX_FILE_BYTES:
                raise size_error
            diff = format_unified_diff(
                path, file.displayed_text if exists else None, file.format_for_model(new_text)
            )
            placeholders = tuple(
                dict.fromkeys(secret.placeholder for secret in masker.iter_occurrences(new_text))
            )
            return _PreparedWrite(
                data,
                diff,
                compute_digest(old_data) if exists else "",
                not overwrite_error,
                note,
                placeholders,
            )

        return await asyncio.to_thread(build_write)


def _require_write_scope(environment: ExecutionEnvironment, path_info: PathInfo) -> WriteScope:
    if write_scope := environment.mount_plan.get_write_scope(Path(path_info.path)):
        return write_scope
    access = environment.spec.sandbox.workspace_access
    cause = "" if access == "rw" else f", since sandbox.workspace_access is {access}"
    raise MuntinError(f"{path_info.path} is read-only here{cause}.")


def _reject_renumbered_placeholders(
    file: FileText, path: str, digest: str, entries: Sequence[ContextEntry]
) -> None:
    """Raise `MuntinError` if a placeholder now stands for another value than in the last view of `file`.

    A new environment numbers `[NAME]` and `[NAME#2]` again, so writing them back could swap two values.
    """
    views = (entry.event.file_view for entry in reversed(entries) if isinstance(entry.event, ToolEndedEvent))
    view = next((view for view in views if view and view.path == path), None)
    placeholders = tuple(file.value_by_placeholder)
    if not view or view.digest != digest or len(view.placeholders) != len(placeholders):
        return
    if any(
        old != new and old in placeholders for old, new in zip(view.placeholders, placeholders, strict=True)
    ):
        raise MuntinError(
            f"Nothing was written: the masks in {file.path} have been renumbered. Read it again."
        )


def _reject_copied_placeholders(
    file: FileText, new_text: str, secret_names: Sequence[str], entries: Sequence[ContextEntry]
) -> None:
    """Raise `MuntinError` if `new_text` gains a placeholder that a tool result in `entries` has shown."""
    results = [entry.event for entry in entries if isinstance(entry.event, ToolEndedEvent)]
    # Those of earlier reads count too, because the secret may have been renamed or removed since.
    placeholders = {*result.file_view.placeholders for result in results if result.file_view}
    for placeholder in placeholders | {f"[{name}]" for name in secret_names}:
        if placeholder not in new_text or placeholder in file.text:
            continue
        is_value = re.search(rf"(?<![\w\])]){re.escape(placeholder)}", new_text)  # not `config[NAME]`
        if is_value and any(placeholder in result.output for result in results):
            raise MuntinError(
                f"Nothing was written: {placeholder} is the mask of a secret, and {file.path} would get "
                "the mask instead of the value. Use a command to copy the value, or to write that text."
            )


class WriteTool(FileMutationTool[WriteArguments]):
    """Creates a file, or replaces one whose current content the model has seen."""

    name = "write"
    description = "Create a file, or replace one that you have read."
    arguments_model = WriteArguments

    async def check_missing_path(self, environment: ExecutionEnvironment, arguments: WriteArguments) -> None:
        working_directory = environment.mount_plan.working_directory
        path = await find_similar_path(
            environment.worker, working_directory, arguments.path, allow_typos=False
        )
        # The two are equal for a dangling symlink, whose target is then created.
        if path and path != working_directory / arguments.path:
            raise MuntinError(
                f"{format_path(arguments.path)} does not exist, but {format_path(str(path))} does. "
                "Use that path, or a command to create a second file."
            )

    def build_new_text(
        self, file: FileText, arguments: WriteArguments, overwrite_error: str | None
    ) -> tuple[str, str]:
        if overwrite_error and file.is_binary:
            raise MuntinError(
                f"{file.path} was not replaced: it is not text. Remove it with a command first."
            )
        if overwrite_error:
            raise MuntinError(f"{file.path} was not replaced: {overwrite_error}.")
        new_text = file.restore_content(arguments.content)
        is_converted = new_text.count("\r") != arguments.content.count("\r")
        return new_text, " (its line endings are kept; use a command to convert them)" if is_converted else ""


class EditTool(FileMutationTool[EditArguments]):
    """Applies replacements to a file in order, either all of them or none."""

    name = "edit"
    description = (
        "In a file, replace the exact text `old`, which must occur once unless `all`, with `new`. "
        "`edits` makes several."
    )
    arguments_model = EditArguments

    async def check_missing_path(self, environment: ExecutionEnvironment, arguments: EditArguments) -> None:
        suggestion = await suggest_path(environment, arguments.path)
        raise MuntinError(
            f"{format_path(arguments.path)} does not exist.{suggestion or ' Use write to create it.'}"
        )

    def build_new_text(
        self, file: FileText, arguments: EditArguments, overwrite_error: str | None
    ) -> tuple[str, str]:
        text, total_count, replacements = file.text, 0, arguments.list_replacements()
        for number, replacement in enumerate(replacements, 1):
            try:
                text, count = replace_text(
                    file, text, replacement.old, replacement.new, replace_all=replacement.all or arguments.all
                )
            except MuntinError as error:
                if len(replacements) == 1:
                    raise
                raise MuntinError(
                    f"No edit was made. Edit {number} of {len(replacements)}: {error}"
                ) from None
            total_count += count
        return text, f" ({total_count:,} replacements)" if total_count > 1 else ""
