"""Text replacement, preservation of a file's format, and masking."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muntin.core.errors import MuntinError
from muntin.core.execution.env_secrets import register_env_secrets
from muntin.core.execution.output import BoundedOutputBuffer
from muntin.core.execution.secret_masks import SecretMasker, WordSecret
from muntin.core.tools.file_text import FileText
from muntin.core.tools.text_replacement import replace_text


def make_file(data):
    return FileText("f", data, SecretMasker({"TOKEN": "s3cret", "PEM": "top\nbottom"}))


def apply_edit(data, old, new, replace_all=False):
    file = make_file(data)
    return file.encode_text(replace_text(file, file.text, old, new, replace_all=replace_all)[0])


@settings(max_examples=200)
@given(st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b"\xe9", b"\x81", "öß".encode(), b"s3cret", b"\f"])))
def test_writing_back_displayed_text_changes_no_byte(parts):
    file = make_file(data := b"".join(parts))
    assert "s3cret" not in file.displayed_text
    assert file.encode_text(file.restore_content(file.displayed_text)) == data


@pytest.mark.parametrize(
    ("data", "content", "expected"),
    [
        (b"Gr\xfc\xdfe\r\n", "Grüße\nKöln\n", b"Gr\xfc\xdfe\r\nK\xf6ln\r\n"),
        ("a\r\n".encode("utf-16"), "ö\n", "ö\r\n".encode("utf-16")),
        (b"\xef\xbb\xbfa\n", "b\n", b"\xef\xbb\xbfb\n"),
        (b"a\rb\r", "a\nc\n", b"a\rc\r"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\nd\n", b"a\r\nb\nc\r\nd\r\n"),
        (b"T=s3cret\n", "export T=[TOKEN]\nX=1\n", b"export T=s3cret\nX=1\n"),
        (b"K=top\nbottom\n", "K=[PEM]\nX=1\n", b"K=top\nbottom\nX=1\n"),
        (b"# [TOKEN]\nT=s3cret\n", "# [TOKEN]\nT=[TOKEN]\nX\n", b"# [TOKEN]\nT=s3cret\nX\n"),
    ],
)
def test_write_keeps_format_and_secrets(data, content, expected):
    file = make_file(data)
    assert file.encode_text(file.restore_content(content)) == expected


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"Gr\xfc\xdfe\n", "Grüße", "Köln", b"K\xf6ln\n"),
        (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\n", "a\nb\nc", "x", b"x\n"),
        (b"T=s3cret\n", "T=[TOKEN]", "T=[TOKEN]\nX=1", b"T=s3cret\nX=1\n"),
        (
            b"f {\n\tif a {\n\t\tb\n",
            "    if a {\n        b",
            "    if a {\n            c",
            b"f {\n\tif a {\n\t\t\tc\n",
        ),
        (b"    a\n    b\nz\n", "a\nb\n", "a\n  c\n", b"    a\n      c\nz\n"),
        (b"a  \nb\n", "a\nb", "c", b"c\n"),
    ],
)
def test_edit_keeps_format_and_adapts_whitespace(data, old, new, expected):
    assert apply_edit(data, old, new) == expected


@pytest.mark.parametrize(
    ("data", "old", "new", "expected_error"),
    [
        (b"caf\xe9", "caf", "巴", "cp1252, which has no '巴'"),
        (b"T=s3cret", "T=s3", "x", "is not in"),
        ("say “hi”\n".encode(), 'say "hi"', "x", r"line 1: the file has 'say \\u201chi"),
        (b"a\nx =\t1\n", "a\nx = 1", "y", r"line 2: the file has 'x =\\t1'"),
        (b"a\n  b\n", "a\nb", "c", "line 2: the file has '  b'"),
        (b"\ta\nb\n\ta\n", "    a", "c", "lines 1, 3"),
        (b"aaa", "aa", "b", "more than once"),
        ("öäü".encode() + b"\xff\n", "ö", "\ufffd", "invalid in utf-8"),
    ],
)
def test_edit_is_refused_with_cause(data, old, new, expected_error):
    with pytest.raises(MuntinError, match=expected_error):
        apply_edit(data, old, new)


def test_replace_all_does_not_change_secrets():
    assert apply_edit(b"cret=s3cret cret", "cret", "x", replace_all=True) == b"x=s3cret x"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("export API_KEY='sk-abc123' # mine", "export API_KEY='[API_KEY]' # mine"),
        ("DB_PASSWORD=postgres\nDB_USER=postgres", "DB_PASSWORD=[DB_PASSWORD]\nDB_USER=postgres"),
        ("DB=postgres://app:hunter22@db/shop", "DB=postgres://app:[DB]@db/shop"),
        ('PRIVATE_KEY="line one\nline two"\r\nA=b', 'PRIVATE_KEY="[PRIVATE_KEY]"\r\nA=b'),
        ("# TOKEN=old-1234\nTOKEN=new-1234", "# TOKEN=[TOKEN]\nTOKEN=[TOKEN#2]"),
        ("STRIPE=sk_live_4eC39HqLyjWDarjtT1zdp7dc", "STRIPE=[STRIPE]"),
        ("DB=postgres://app:ab/cd+ef@db/shop", "DB=postgres://app:[DB]@db/shop"),
        ("DBPASS=hunter22\nHF=hf_abcdEFGHijklMNOPqrstUV", "DBPASS=[DBPASS]\nHF=[HF]"),
        ("AUTH_SERVER=127.0.0.1\nTOKEN_ENDPOINT=https://example.org/oauth/token\nBYPASS=cache", None),
        ("SITE=http://localhost:3000/@sam\nDB_HOST=localhost", None),
        ("PORT=3000\nAUTH=true\nMAX_TOKENS=4096\nKEY_FILE=./a.pem\nAUTHOR=Sam\nNODE_ENV=development", None),
    ],
)
def test_env_secrets_are_masked_and_settings_are_not(text, expected):
    register_env_secrets(text.encode(), secrets := {})
    assert SecretMasker(secrets).mask_text(text) == (expected or text)


def test_placeholder_or_identifier_is_masked_only_after_its_name():
    register_env_secrets(
        b'export PW="changeme"\nJWT_AUDIENCE=authenticated\nKEY=user_cache_id', secrets := {}
    )
    masker = SecretMasker(secrets)
    assert (
        masker.mask_text("PW=changeme PW: changeme {'PW': 'changeme'}") == "PW=[PW] PW: [PW] {'PW': '[PW]'}"
    )
    assert masker.mask_text(source := "if authenticated: changeme(user_cache_id)") == source


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b"10%\r100%\n", "100%\n"),
        (b"a long line\r\x1b[Kok\n", "ok\n"),
        (b"a: 1\nb: 1\n\x1b[2Aa: 2\nb: 2\n", "a: 2\nb: 2\n"),
        (b"|\b/\b-\bdone", "done"),
        (b"s3\x1b[31mcret\x1b[0m\x1b]0;title\x07\n", "[TOKEN]\n"),
        (b"a\r\nb\r\n", "a\r\nb\r\n"),
        ((b"\r" + b"#" * 79) * 30_000 + b"\nwarning\n" + b"\r99%" * 90_000, "#" * 79 + "\nwarning\n99%"),
    ],
    ids=range(7),
)
def test_output_is_what_a_terminal_would_have_left(output, expected):
    buffer = BoundedOutputBuffer({"TOKEN": "s3cret"})
    for offset in range(0, len(output), 4096):
        buffer.append_chunk(output[offset : offset + 4096])
    assert buffer.drain_text() == expected


@pytest.mark.parametrize(
    ("assignments", "output", "expected"),
    [
        ("PASSWORD=hunter", "login failed: -phunter", "login failed: -p[PASSWORD]"),
        ("PW=cat", "cat, concat, cats, 'cat'", "[PW], concat, cats, '[PW]'"),
        ("API_KEY=correct-horse\nPIN=4821", "correct-horse 4821 148210", "[API_KEY] [PIN] 148210"),
        ("DB=postgres://app:tiger@db", "bad password tiger", "bad password [DB]"),
        ("PASSWORD=postgres\nTOKEN=test\nSECRET=x", "postgres test x", None),
        ("DB_USER=shop\nDB_PASSWORD=shop\nURL=amqp://queue:queue@host", "shop/queue.py", None),
        ("SORT_KEY=name\nSECRET_BACKEND=vault", "name vault", None),
    ],
)
def test_plain_word_credential_is_masked_unless_it_is_a_placeholder(assignments, output, expected):
    register_env_secrets(assignments.encode(), secrets := {})
    assert SecretMasker(secrets).mask_text(output) == (expected or output)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_stream_is_masked_in_any_encoding_at_any_chunk_boundary(encoding):
    text = "PW=cat\r\nTOKEN=grün-12345\r\nSECRET=tiger"
    register_env_secrets(text.encode(), secrets := {})
    data = text.encode(encoding)
    for offset in range(len(data)):
        masker = SecretMasker(secrets)
        output = masker.mask_chunk(data[:offset]) + masker.mask_chunk(data[offset:], final=True)
        assert output.decode(encoding) == "PW=[PW]\r\nTOKEN=[TOKEN]\r\nSECRET=[SECRET]"


@given(st.lists(st.text("cat s", max_size=5)))
def test_chunk_boundaries_do_not_change_word_matches(chunks):
    masker = SecretMasker({"A": WordSecret("cat"), "B": "t ca", "C": WordSecret("ta")})
    output = b"".join(masker.mask_chunk(chunk.encode()) for chunk in chunks) + masker.mask_chunk(b"", True)
    assert output.decode() == masker.mask_text("".join(chunks))
