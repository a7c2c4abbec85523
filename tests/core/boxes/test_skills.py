"""Loading of skills and prompt files."""

import pytest

from muntin.core.boxes.prompt_files import MAX_PROMPT_FILE_CHARS, load_prompt_file
from muntin.core.boxes.skills import SkillRoot, format_skill_prompt, load_skills
from muntin.core.boxes.workspace import append_confined_text
from muntin.core.text_encoding import decode_text, detect_encoding


def write_skill(directory, text="Do it."):
    directory.mkdir(parents=True)
    (directory / "SKILL.md").write_bytes(text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            ("Grüße aus Köln – 5 €", encoding)
            for encoding in ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-16-le", "utf-32")
        ),
        ("café", "cp1252"),
        ("Привет, это обычный русский текст о погоде и природе.", "cp1251"),
        ("これは日本語のテキストです。今日はいい天気ですね。", "cp932"),
        ('<?xml version="1.0" encoding="ISO-8859-2"?><a>Łódź</a>', "iso8859-2"),
    ],
)
def test_encoding_is_detected_and_reversible(text, encoding):
    data = text.encode(encoding)
    assert decode_text(data) == text
    assert detect_encoding(data).encode_text(text) == data


@pytest.mark.parametrize("data", [b"\0\1", bytes(100), b"\x7fELF\2\1\1\0\0\0", b"\xff\xfe\0\0\0\0\0\0"])
def test_binary_data_has_no_encoding(data):
    assert detect_encoding(data) is None


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_appended_note_keeps_encoding_and_line_endings(tmp_path, encoding):
    (tmp_path / "MEMORY.md").write_bytes("Grüße\r\n".encode(encoding))
    append_confined_text(tmp_path, "MEMORY.md", "Köln\n")
    assert (tmp_path / "MEMORY.md").read_bytes() == "Grüße\r\nKöln\r\n".encode(encoding)


def test_note_that_encoding_cannot_represent_is_refused(tmp_path):
    (tmp_path / "MEMORY.md").write_bytes(b"caf\xe9\n")
    with pytest.raises(OSError, match="cp1252"):
        append_confined_text(tmp_path, "MEMORY.md", "巴黎")
    assert (tmp_path / "MEMORY.md").read_bytes() == b"caf\xe9\n"


def test_prompt_file_is_loaded_in_any_letter_case_and_truncation_is_reported(tmp_path):
    (tmp_path / "agents.md").write_text("ü" * 22_000, "utf-16")
    assert load_prompt_file(tmp_path, "AGENTS.md") == ("ü" * 22_000, "")
    (tmp_path / "AGENTS.md").write_text("x" * MAX_PROMPT_FILE_CHARS)
    assert "AGENTS.md is over" in load_prompt_file(tmp_path, "AGENTS.md").problem
    (tmp_path / "USER.md").symlink_to("../elsewhere")
    assert "USER.md is not loaded" in load_prompt_file(tmp_path, "USER.md").problem


def test_nested_linked_and_numerous_skills_are_loaded_or_reported(tmp_path):
    workspace = tmp_path / "workspace"
    for name in (
        "skills/a/tidy",
        "skills/b/tidy",
        "vendor/pdf",
        "../outside",
        *(f"skills/s{n}" for n in range(120)),
    ):
        write_skill(workspace / name)
    for name, target in {"pdf": "../vendor/pdf", "out": "../../outside", "cycle": ".", "gone": "no"}.items():
        (workspace / "skills" / name).symlink_to(target)
    write_skill(tmp_path / "project/.claude/skills/lint")
    catalog = load_skills([SkillRoot(workspace), SkillRoot(tmp_path / "project", ".claude/skills")])
    assert {skill.name for skill in catalog.skills} == {
        "tidy",
        "tidy-2",
        "pdf",
        "lint",
        *(f"s{n}" for n in range(120)),
    }
    assert [problem.split()[0] for problem in catalog.problems] == ["skills/gone", "skills/out"]


@pytest.mark.parametrize(
    ("front_matter", "expected"),
    [
        ("description: |\n  One\n\n  two\nname: x", "One two"),
        ("description: Use when: issue #3 [now]", "Use when: issue #3 [now]"),
        ("description: 'It''s \"fine\"' # why", 'It\'s "fine"'),
        ('description: "A" and "B"', '"A" and "B"'),
        ("metadata:\n  description: no\ndescription:\n  Next\n  line", "Next line"),
        (f"description: {'x' * 1024}", "x" * 1024),
    ],
)
@pytest.mark.parametrize("line_ending", ["\n", "\r"])
def test_description_is_parsed(tmp_path, front_matter, expected, line_ending):
    write_skill(tmp_path / "skills/a", f"---\n{front_matter}\n---\nBody".replace("\n", line_ending))
    (skill,), problems = load_skills([SkillRoot(tmp_path)])
    assert (skill.description, skill.instructions, problems) == (expected, "Body", [])


def test_invocation_fields_and_variables_are_honored(tmp_path):
    write_skill(
        tmp_path / "skills/a",
        "---\nname: ship\ndisable-model-invocation: true\n---\n{baseDir}/run $ARGUMENTS",
    )
    write_skill(tmp_path / "skills/b", "---\nuser-invocable: false\n---\nBackground")
    catalog = load_skills([SkillRoot(tmp_path)])
    assert catalog.find_invocable_skill("ship").format_instructions("v2") == f"{tmp_path}/skills/a/run v2"
    assert catalog.find_invocable_skill("b") is None
    assert format_skill_prompt(catalog.skills).split("\n")[1:] == [
        f"- {tmp_path}/skills/b/SKILL.md: Background"
    ]


async def test_skills_commands_list_skills_and_problems(gateway):
    write_skill(gateway.get_workspace() / "skills/greet", "Grüße senden".encode("cp1252"))
    write_skill(gateway.get_workspace() / "skills/blank", "")
    report = (await gateway.run_cli("skills", "list", "--json")).json
    assert [skill["description"] for skill in report["skills"]] == ["Grüße senden"]
    assert (await gateway.send_message("/skills")).output == f"/greet · Grüße senden\n{report['problems'][0]}"
