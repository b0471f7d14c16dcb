"""What is said about a file that is wrong."""

import pytest

TOKEN = "123456789:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw"


def test_every_error_comes_at_once_with_file_line_and_nearest_name(errors):
    text = """\
timezone: Berlin
channels:
  telegram:
    token: ${TELEGRAM_BOT_TOKEN}
    dmPolcy: open
    groupPolicy: alowlist
agents:
  list:
    - id: scout
      tools: {deny: [wirte]}
    - id: Scout
bindings:
  - agentId: scuot
    match:
      channel: telegarm
web:
  port: eighty
  port: 80
"""
    assert errors(text, "TELEGRAM_BOT_TOKN=1\n\nnonsense here\n") == [
        ".env:3: write this line as NAME=value",
        "agents.yaml:1: timezone: unknown time zone 'Berlin'; did you mean 'Europe/Berlin'?",
        "agents.yaml:4: channels.telegram.token: the variable TELEGRAM_BOT_TOKEN is not set; "
        "did you mean TELEGRAM_BOT_TOKN?",
        "agents.yaml:5: channels.telegram: unknown setting 'dmPolcy'; did you mean 'dmPolicy'?",
        "agents.yaml:6: channels.telegram.groupPolicy: unknown policy 'alowlist'; did you mean 'allowlist'?",
        "agents.yaml:10: agents.list[0].tools.deny[0]: unknown tool 'wirte'; did you mean 'write'?",
        "agents.yaml:11: agents.list[1].id: duplicate agent: there is already a 'scout'",
        "agents.yaml:13: bindings[0].agentId: unknown agent 'scuot'; did you mean 'Scout'?",
        "agents.yaml:17: web.port: must be a whole number",
        "agents.yaml:18: web: duplicate 'port'; it is already on line 17",
    ]


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("web: {}\nstateDir: a\nstate_dir: b", 3, "duplicate 'state_dir'; it is already on line 2"),
        ("channels:\n  slack:\n  slack:", 3, "duplicate 'slack'"),
        ('{\n "web": {\n  "prot": 1\n }\n}', 3, "did you mean 'port'?"),
        ("session:\n  zzz: 1", 2, "choose from mainKey"),
        ("database: mysql://db/baton", 1, "postgresql://"),
        ("web:\n  port: 70000", 2, "65535"),
        ("web:\n  enabled: maybe", 2, "must be true or false"),
        ("web:\n  port: [1, 2]", 2, "one value, not a list"),
        ("web:\n  port:80", 2, "put a space after the colon"),
        ("agents:\n  - id: main", 2, "put the list under 'list:'"),
        ("agents:\n  list:\n    - model: openai/x", 3, "id: this setting is required"),
        ("agents:\n  list:\n  - {id: a, default: yes}\n  - {id: b, default: true}", 4, "only one agent"),
        ("agents:\n  list:\n  - id: 'a:b'", 3, "a name is up to 64 letters"),
        ("agents:\n  defaults:\n    instructionsFile: gone.md", 3, "can't be read"),
        ("models: {local: {model: openai/x}}\nagents: {defaults: {model: locl}}", 2, "did you mean 'local'?"),
        ("channels:\n  support: {token: x}", 2, "needs a type"),
        ("channels:\n  terminal: {type: slack}", 2, "is built in"),
        ("channels:\n  slack:\n    token: x", 3, "takes botToken and appToken"),
        ("channels:\n  telegram: {token: x}\n  two: {type: telegram, token: x}", 3, "has the same token"),
        ("channels:\n  telegram:\n    apiUrl: localhost", 3, "must be a URL"),
        ("owner: 111", 1, "<platform>:<user id>"),
        ("owner: telgram:111", 1, "did you mean 'telegram'?"),
        ("owner: discord:role:5", 1, "only in admins"),
        ("owner:\n  - telegram: 111", 2, "remove the space after its colon"),
        ("web:\n\tport: 1", 2, "use spaces, not tabs"),
        ("```yaml\nweb: {}\n```", 1, "remove the ``` lines"),
        ("agents:\n  defaults:\n    tools:\n      allow: *\n", 4, "needs quotes"),
        ("web:\n  port: 1\n   host: x", 3, "check the indentation"),
        ('stateDir: "C:\\Users\\me"', 1, "single quotes"),
        ("web: {}\n---\nweb: {}", 3, "a second document"),
        ("web: {}\nstateDir: a\x1bb", 2, "control character U+001B"),
        ("stateDir: !include other.yaml", 1, "tags are not supported"),
        ("web: {}\n# café".encode("cp1252"), 2, "save the file as UTF-8"),
    ],
)
def test_one_mistake_gives_one_error_that_names_its_cause(errors, text, line, says):
    (error,) = errors(text)
    assert error.startswith(f"agents.yaml:{line}: ")
    assert says in error


@pytest.mark.parametrize(
    ("id", "says"),
    [
        ("*", "no wildcard"),
        ("@alice", "is a name"),
        ("#general", "is a name"),
        ("<#C01ABC|general>", "'C01ABC'"),
        ("<@&555>", "'555'"),
        ("1, 2", "as a list"),
        ("telegram:111", "the id alone"),
        ("https://t.me/c/123", "a link"),
        ("\u2212100123", "minus sign"),
        ("\u201c111\u201d", "quotation mark"),
        ("\u200e111", "left-to-right mark"),
        ("-1.00123E+12", "rounded"),
    ],
)
def test_an_id_that_could_never_match_is_refused(errors, id, says):
    (error,) = errors(f'channels: {{telegram: {{blockFrom: ["{id}"]}}}}')
    assert "blockFrom[0]" in error
    assert says in error


@pytest.mark.parametrize("value", ["", "#general", "${UNSET:-}"])
@pytest.mark.parametrize(
    "field", ["channel:", "peer:", "peer:\n        id:", "thread:", "guildId:", "teamId:", "roles:"]
)
def test_a_blank_field_never_widens_a_binding(errors, field, value):
    (error,) = errors(f"bindings:\n  - agentId: main\n    match:\n      {field} {value}\n")
    assert "bindings[0].match." in error


def test_a_field_that_says_null_is_left_out(load):
    match = load('{"bindings": [{"agentId": "main", "match": {"thread": null, "peer": null}}]}').bindings[0].match
    assert (match.thread, match.peer) == (None, None)


@pytest.mark.parametrize(
    "match",
    [
        "{channel: slack, guildId: 1}",
        "{guildId: 1, teamId: T1}",
        "{peer: {kind: dm}, roles: [1]}",
        "{peer: {kind: direct}, guildId: 1}",
        "{channel: terminal, peer: {kind: group}}",
    ],
)
def test_a_binding_that_could_never_match_is_refused(errors, match):
    (error,) = errors(f"channels: {{slack: {{}}}}\nbindings: [{{agentId: main, match: {match}}}]")
    assert error.startswith("agents.yaml:2: ")
    assert "could never match" in error


def test_half_of_slacks_tokens_is_a_warning(load):
    config = load("channels:\n  slack:\n    botToken: xoxb-1")
    assert not config.channels["slack"].enabled
    assert "Slack needs both tokens" in config.warnings[0]


def test_the_size_limit(load, errors):
    full = "web: {port: 1} #".ljust(1_000_000, "x")
    assert errors(full + "x") == ["agents.yaml: the file is over the limit of 1 MB"]
    assert errors("", full + "x") == [".env: the file is over the limit of 1 MB"]
    assert load(full).web.port == 1


def _bomb(level):
    return "a0: &a0 {x: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {level(', '.join([f'*a{n}'] * 9))}\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "env", "says"),
    [
        (_bomb(lambda aliases: f"[{aliases}]"), "", "over the limit of 1 MB"),
        (_bomb(lambda aliases: f"{{<<: [{aliases}]}}"), "", "over the limit of 1 MB"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 101}]", "", "over the limit of 1 MB"),
        ("owner: &a [*a]", "", "contains itself"),
        ("web: &a {<<: *a}", "", "contains itself"),
        ("[" * 100 + "]" * 100, "", "levels deep"),
        ("web:\n  host: " + "${A}" * 101, "A=" + "x" * 10_000, "over the limit of 1 MB"),
        ("", "A=x\n" + "A=${A}${A}\n" * 24, "over the limit of 1 MB"),
    ],
    ids=["lists", "merges", "long-text", "cycle", "merge-cycle", "depth", "variables", "doubling-in-env"],
)
def test_a_small_file_that_blows_up_is_refused(errors, text, env, says):
    (error,) = errors(text, env)
    assert says in error


@pytest.mark.parametrize(
    "text",
    [
        "channels: {telegram: {token:%s}}",
        "channels: {telegram: %s}",
        'channels: {telegram: {token: "%s}}',
        "channels:\n  telegram:\n    token: %s\n     groups: 1",
        "channels: {telegram: {tokn: %s}}",
        "channels: {telegram: {token: [%s]}}",
        "channels: {telegram: {token: '${%s}'}}",
        "channels: {telegram: {token: *%s }}",
        "channels: {telegram: {dmPolicy: %s}}",
        "channels: {telegram: {apiUrl: %s}}",
        "channels: {telegram: {groups: %s}}",
        "channels:\n  %s: {}",
        "bindings: {agentId: %s}",
        "owner: %s",
        "web: {port: %s}",
        "%s: 1",
    ],
)
def test_a_token_pasted_in_the_wrong_place_is_not_shown(errors, text):
    assert TOKEN.partition(":")[2][:6] not in "\n".join(errors(text % TOKEN))


def test_secrets_from_the_env_file_are_not_shown(errors):
    said = errors("timezone: ${MY_API_KEY}\nbindings: {agentId: '${MY_API_KEY}'}", f"MY_API_KEY=hunter-two\n{TOKEN}\n")
    assert len(said) == 3
    assert not any("hunter" in line or "AAHdq" in line for line in said)


def test_a_loaded_config_knows_its_secrets_and_does_not_print_them(load):
    config = load(
        "channels: {telegram: {token: '${T}', apiUrl: 'http://me:open-sesame@127.0.0.1'}}\n"
        "models: {a: {model: openai/x, apiKey: sk-abcdef123}, b: {model: openai/y, apiKey: ollama}}",
        f"T={TOKEN}\nOPENAI_API_KEY=sk-from-env",
    )
    assert config.secrets == {TOKEN, "open-sesame", "sk-abcdef123", "sk-from-env"}
    assert not any(secret in repr(config) for secret in config.secrets)


@pytest.mark.parametrize(
    ("person", "hint"),
    [
        ("whatsapp:+4915112345678", "no phone number"),
        ("whatsapp:50912345678901", "user:50912345678901"),
        ("email:me", "me@example.org"),
        ("email:@example.org", "me@example.org"),
        ("matrix:me:example.org", "@me:example.org"),
        ("matrix:@me", "@me:example.org"),
    ],
)
def test_an_id_that_its_platform_cannot_have_is_refused_with_the_right_shape(errors, person, hint):
    [line] = errors(f'owner: ["{person}"]')
    assert "could match nothing" in line and hint in line
