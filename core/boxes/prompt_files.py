"""Loading of prompt files. Whatever keeps a file's text out of a prompt is returned as a problem."""

import os
from pathlib import Path
from typing import NamedTuple

from ..text_encoding import decode_text
from .workspace import open_confined_file

PROMPT_FILE_NAMES = ("AGENTS.md", "SOUL.md", "USER.md", "MEMORY.md")
MAX_PROMPT_FILE_CHARS = 100_000
MAX_MEMORY_FILE_CHARS = 20_000  # lower, because it grows without bound and `memory_search` finds the rest
MAX_PROMPT_FILE_BYTES = 4_000_000


class PromptFile(NamedTuple):
    text: str = ""
    problem: str = ""  # for the owner: why `text` is missing or incomplete


def list_name_variants(directory: Path, name: str) -> list[str]:
    """List the entries of `directory` that equal `name` in any letter case, with an exact match first."""
    try:
        names = [entry for entry in os.listdir(directory) if entry.lower() == name.lower()]  # noqa: PTH208
    except OSError:
        return []
    return sorted(names, key=lambda entry: (entry != name, entry))


def read_text_file(root: Path, name: str, max_bytes: int) -> PromptFile:
    """Read the whole text file `name` under `root`, following no link out of `root`."""
    try:
        with open_confined_file(root, name) as file:
            size = os.fstat(file.fileno()).st_size
            if size > max_bytes:
                return PromptFile(problem=f"{name} is not loaded: it is over {max_bytes:,} bytes.")
            data = file.read(size)
    except OSError as error:
        return PromptFile(problem=f"{name} is not loaded: {error.strerror}.")
    text = decode_text(data)
    return PromptFile(text, f"{name} is not loaded: it is not text." if len(data) > 4 and not text else "")


def load_prompt_file(root: Path, name: str, omitted_texts: tuple[str, ...] = ()) -> PromptFile:
    """Load every file under `root` that is called `name` in any letter case, without `omitted_texts`."""
    parent = Path(name).parent
    files = [
        read_text_file(root, str(parent / variant), MAX_PROMPT_FILE_BYTES)
        for variant in list_name_variants(root / parent, Path(name).name)
    ]
    problems = [file.problem for file in files if file.problem]
    text = "\n\n".join(dict.fromkeys(file.text for file in files))
    for omitted_text in omitted_texts:
        text = text.replace(omitted_text, "", 1)
    text = text.strip()
    max_chars = MAX_MEMORY_FILE_CHARS if name == "MEMORY.md" else MAX_PROMPT_FILE_CHARS
    if (omitted_count := len(text) - max_chars) > 0:
        problems.append(f"{name} is over {max_chars:,} characters, so its middle is left out of the prompt.")
        half_length = max_chars // 2
        text = f"{text[:half_length]}\n[… {omitted_count:,} characters left out …]\n{text[-half_length:]}"
    return PromptFile(text, " ".join(problems))
