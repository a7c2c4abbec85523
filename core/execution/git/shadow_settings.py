"""The synchronization of settings between a git directory and its mirror."""

from abc import ABC
from functools import partial

from . import config
from .config import GitSettings, SettingsPolicy
from .file_tree import FileContent
from .report import GitReport, WithheldChange
from .shadow import ShadowDirectory

# A mirror lacks the host's newest refs, so `git gc` in it would delete the shared objects that they need.
_PRECIOUS_OBJECTS_KEY = "extensions.preciousobjects"
_PRECIOUS_OBJECTS_CONFIG = b"[extensions]\n\tpreciousObjects = true\n"


class SettingsMergingShadow(ShadowDirectory, ABC):
    """Merges a config by key. Its state's "added_urls" has the remote URLs that a command added."""

    def _build_mirror_content(self, path: str) -> FileContent | None:
        content = super()._build_mirror_content(path)
        is_config = path.endswith("config") and path.removesuffix("config") in self._state["prefixes"]
        if content and is_config and not content.is_symlink:
            return content._replace(data=content.data + b"\n" + _PRECIOUS_OBJECTS_CONFIG)
        return content

    def _export_settings(
        self, prefix: str, path: str, content: FileContent, policy: SettingsPolicy, report: GitReport
    ) -> None:
        try:
            base_settings = config.parse_config(self._storage.read_data(f"base/{path}"))
            updates = config.diff_settings(base_settings, config.parse_config(content.data))
            host_settings = config.parse_config(self.host.read_data(path))
        except OSError as error:
            report.warnings.append(f"A change to {self.host.root / path} was undone: {error.strerror}.")
            return
        updates.pop(_PRECIOUS_OBJECTS_KEY, None)
        for key in config.diff_settings(base_settings, host_settings).keys() & updates.keys():
            if updates.pop(key) != host_settings.get(key, ()):
                report.warnings.append(f"{key} changed on the host too, and the host's value was kept.")
        harmless_updates = {
            key: values
            for key, values in updates.items()
            if policy.is_harmless(self.host.root / prefix, key, values)
            # Redirecting an existing remote would send the owner's next push elsewhere.
            and not (
                values
                and key.startswith("remote.")
                and config.is_url_key(key)
                and f"{key.rpartition('.')[0]}.url" in base_settings | host_settings
            )
        }
        known_urls = {url for key, urls in base_settings.items() if config.is_url_key(key) for url in urls}
        new_urls = {url for key, urls in harmless_updates.items() if config.is_url_key(key) for url in urls}
        self._state["added_urls"] = sorted({*self._state["added_urls"], *(new_urls - known_urls)})
        self._apply_settings(path, harmless_updates)
        if withheld := {key: values for key, values in updates.items() if key not in harmless_updates}:
            apply = partial(self._apply_settings, path, withheld)
            report.changes.append(
                WithheldChange(self.host.root / path, config.format_settings(withheld), content, apply)
            )

    def _apply_settings(self, path: str, updates: GitSettings) -> None:
        signature, content = self.host.find_signature(path), self.host.read_file(path) or FileContent(b"")
        if updates:
            data = config.update_config(content.data, updates)
            self.host.replace_file(path, FileContent(data, content.mode), signature)
