import pytest

from gateway.config.credentials import secrets_in
from gateway.util.secrets import Redactor

ONE, TWO = "sk-0123456789-very-secret", "xoxb-9876543210-other"


@pytest.fixture
def session(session):
    session.context.workspace.redact = Redactor([ONE, TWO])
    session.context.has_shown_placeholder = True
    return session


def hidden(text):
    return text.replace(ONE, "[secret]").replace(TWO, "[secret]")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"key={ONE}\nport=1\n", f"key={ONE}\nport=2\n"),
        (f"a={ONE}\nb={TWO}\n", f"# sorted\nb={TWO}\na={ONE}\n"),
        (f"a={ONE}\nb={TWO}\n", f"b={TWO}\n"),
        (f"a={ONE}\nb={TWO}\n", f"renamed={ONE}\nb={TWO}\n"),
        (f"x:\n  token: {ONE}\ny:\n  token: {TWO}\n", f"y:\n  token: {TWO}\nx:\n  token: {ONE}\n"),
        (f'{{"a": "{ONE}", "b": "{TWO}", "n": 1}}', f'{{"a": "{ONE}", "b": "{TWO}", "n": 2}}'),
        (f'{{"a": "{ONE}", "b": "{TWO}"}}', f'{{\n  "a": "{ONE}",\n  "b": "{TWO}"\n}}'),
        (f"[secret]\nkey={ONE}\n", f"[secret]\nkey={ONE}\nmore=1\n"),
        ("use(f, [secret])\n", "use(g, [secret])\nuse(h, [secret])\n"),
    ],
)
@pytest.mark.parametrize("tool", ["write", "edit"])
async def test_a_file_that_is_written_back_keeps_its_secrets(session, put, tool, before, after):
    file = put("app.conf", before)
    change = {"content": hidden(after)} if tool == "write" else {"old": hidden(before), "new": hidden(after)}
    await session.ok(tool, path="app.conf", **change)
    assert file.read_text() == after


@pytest.mark.parametrize(
    ("before", "written"),
    [
        (None, "key=[secret]"),
        ("key=none", "key=[secret]"),
        (f"key={ONE}", "key=[secret]\nother=[secret]"),
        (f"a={ONE}\nb={TWO}", "c=[secret]\nd=[secret]"),
    ],
)
async def test_a_placeholder_that_can_not_be_placed_is_refused(session, put, home, before, written):
    file = put("app.conf", before) if before else home / "app.conf"
    assert "hidden from you" in await session.error("write", path="app.conf", content=written)
    assert (file.read_text() if file.exists() else None) == before


async def test_a_model_that_has_seen_no_placeholder_means_the_characters(session, home):
    session.context.has_shown_placeholder = False
    await session.ok("write", path="a.js", content="use(f, [secret])")
    assert (home / "a.js").read_text() == "use(f, [secret])"


@pytest.mark.parametrize("old", [ONE[:6], ONE, "key=[sec"])
async def test_edit_can_neither_guess_at_a_secret_nor_break_it_up(session, put, old):
    file = put("app.conf", f"key={ONE}\n")
    await session.error("edit", path="app.conf", old=old, new=f"{old} ")
    assert file.read_text() == f"key={ONE}\n"


WEAK = """postgres changeme CHANGEME ChangeMe change-me password123 admin123 minioadmin elasticsearch RabbitMQ letmein
    mysecretpassword your-api-key-here 123456 12345678 development contraseña sk-no-key-required lm-studio qwerty
    postgres16 oauth2 hunter2 created_at change_me_now ~/.ssh/id_rsa /run/secrets/key.pem"""
STRONG = """/aB3/xYz9Qr+7Lm open-sesame xK9#mQ2p aKdoEiTuqa zxqwvkrtpl abcdefghijklmnop
    4111111111111111 Summer2024 sk-abcdef123"""


def test_only_what_people_would_not_write_anyway_is_a_secret():
    for value in WEAK.split():
        assert secrets_in({"DB_PASSWORD": value, "URL": f"postgresql://me:{value}@db"}) == set(), value
    for value in STRONG.split():
        assert secrets_in({"DB_PASSWORD": value}) == {value}
