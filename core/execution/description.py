"""The sentences with which the system prompt describes a session's sandbox."""

from ..policy.session_spec import SessionSpec

_NETWORK_DESCRIPTIONS = {
    "none": "There is no network.",
    "ask": "HTTP(S) is proxied; the owner confirms each new host.",
    "all": "HTTP(S) is proxied to any public host.",
}


def describe_sandbox(spec: SessionSpec) -> str:
    """Describe what commands under `spec` can do. The text depends only on `spec`, so caches stay valid."""
    if not spec.sandboxed:
        return "Commands run on the owner's machine, with no sandbox."
    config, directory_name = spec.sandbox, "project" if spec.project else "workspace"
    if config.workspace_access == "rw":
        writable_paths = f"the {directory_name}, $HOME and /tmp" if spec.project else "the workspace and /tmp"
    else:
        writable_paths = "/scratch and /tmp" if config.workspace_access == "none" else "/tmp"
    sentences = [f"Commands run in a container with no root, and can write to {writable_paths}."]
    if config.mounts:
        sentences.append(f"It also mounts {', '.join(config.mounts)}.")
    if config.image:
        sentences.append(f"Its programs are those of the image {config.image}.")
    elif config.toolchains == "auto" and not spec.guest:
        sentences.append("It has the owner's programs, read-only.")
    network = config.network or "none"
    if isinstance(network, str):
        sentences.append(_NETWORK_DESCRIPTIONS[network])
    else:
        sentences.append(f"HTTP(S) is proxied, only to {', '.join(network)}.")
    if config.host_ports:
        sentences.append(
            f"These localhost ports lead to the owner's services: {', '.join(map(str, config.host_ports))}."
        )
    if not spec.guest:
        sentences.append("Listening ports are forwarded to the owner.")
    return " ".join(sentences)
