"""agents.yaml loads as people save it."""

import json
from pathlib import Path

import pytest

SAMPLE = """\
owner: [telegram:111, slack:U01aBc]
channels:
  telegram:
    token: ${TOKEN}
    groups: [-1001234567890]
agents:
  list:
    - id: main
      instructions: |
        Grüße.
        Be brief 😀
"""
AS_DATA = {
    "owner": ["telegram:111", "slack:U01aBc"],
    "channels": {"telegram": {"token": "${TOKEN}", "groups": [-1001234567890]}},
    "agents": {"list": [{"id": "main", "instructions": "Grüße.\nBe brief 😀"}]},
}
SAVED_AS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16-without-bom": lambda text: text.encode("utf-16-le"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}
WRITTEN_AS = {
    "json": json.dumps(AS_DATA),
    "compact-json": json.dumps(AS_DATA, separators=(",", ":"), ensure_ascii=False),
    "json-with-tabs": json.dumps(AS_DATA, indent="\t"),
    "document-markers": f"---\n{SAMPLE}...\n",
    "trailing-marker": f"{SAMPLE}---\n",
    "no-break-spaces": SAMPLE.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").replace("- ", "-\xa0"),
}


def assert_is_the_sample(config):
    assert config.owner == ("telegram:111", "slack:U01aBc")
    assert config.channels["telegram"].token == "123:abc"
    assert config.channels["telegram"].groups == ("-1001234567890",)
    assert config.default_agent.instructions == "Grüße.\nBe brief 😀"


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_encodings_and_line_ends_of_both_files(load, save):
    assert_is_the_sample(load(save(SAMPLE), save("TOKEN=123:abc\nOTHER=1\n")))


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_line_numbers_hold_in_every_encoding(errors, save):
    (error,) = errors(save("web:\n\n  prot: 1\n"))
    assert error.startswith("agents.yaml:3: ")


@pytest.mark.parametrize("text", WRITTEN_AS.values(), ids=WRITTEN_AS)
def test_other_ways_to_write_it(load, text):
    assert_is_the_sample(load(text, "TOKEN=123:abc"))


def test_a_no_break_space_inside_a_sentence_stays(load):
    assert load("agents: {defaults: {instructions: Oui\xa0! 5\xa0km}}").default_agent.instructions == "Oui\xa0! 5\xa0km"


@pytest.mark.parametrize(
    "id", ["-1001234567890", "1234567890123456789", "007", "0x1F", "1_000", "1e5", "1712345678.123400", "C01aBc", "no"]
)
def test_an_unquoted_id_keeps_its_exact_text(load, id):
    config = load(
        f"owner: slack:{id}\nchannels: {{slack: {{groups: [{id}]}}}}\n"
        f"bindings: [{{agentId: main, match: {{peer: {{id: {id}}}, thread: {id}}}}}]"
    )
    match = config.bindings[0].match
    assert (config.owner, config.channels["slack"].groups) == ((f"slack:{id}",), (id,))
    assert (match.peer.id, match.thread) == (id, id)


@pytest.mark.parametrize("version", ["", "%YAML 1.1\n---\n"])
@pytest.mark.parametrize("text", ["08:00", "8:00", "no", "off", "true", "1.10", "2027-01-05"])
def test_text_that_yaml_could_take_for_something_else_stays_text(load, version, text):
    assert load(f"{version}agents:\n  defaults:\n    instructions: {text}").default_agent.instructions == text


@pytest.mark.parametrize(
    ("word", "value"), [("no", False), ("No", False), ("off", False), ('"false"', False), ("yes", True), ("ON", True)]
)
def test_switches(load, word, value):
    assert load(f"web: {{enabled: {word}}}").web.enabled is value


def test_an_agent_may_be_called_no(load):
    config = load("agents: {list: [{id: main}, {id: no, default: yes}]}\nbindings: {agentId: no}")
    assert config.default_agent.id == config.bindings[0].agent_id == "no"


def test_params_keep_their_types(load):
    params = "{temperature: 0.3, seed: 7, echo: false, stop: [no, '1'], at: 08:00, top_p: null}"
    config = load(f"models: {{local: {{model: openai/x, params: {params}}}}}")
    expected = {"temperature": 0.3, "seed": 7, "echo": False, "stop": ["no", "1"], "at": "08:00", "top_p": None}
    assert config.models["local"].params == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing yet\n",
        "{}",
        "owner:\nadmins:\nchannels:\nmodels:\nagents:\nbindings:\nsession:\nweb:\ntimezone:\nstateDir:\n",
        "channels: []\nbindings: []\nagents: {defaults: , list: }\nweb: ~",
        "agents:\n  defaults:\n    tools:\n    limits:\n  list:\n    -\nweb:\n  port:\n",
        "database: null\nmcpServers:\n",
    ],
)
def test_empty_sections_mean_the_defaults(load, tmp_path, text):
    config = load(text)
    assert (list(config.agent_by_id), config.default_agent.tools.allow) == (["main"], ("*",))
    assert (config.owner, config.channels, config.bindings) == ((), {}, ())
    assert (config.web.port, config.state_dir) == (8787, tmp_path / ".baton")


def test_an_empty_channel_is_off_and_closed(load):
    bot = load("channels:\n  telegram:\n").channels["telegram"]
    assert (bot.enabled, bot.dm_policy, bot.group_policy) == (False, "pairing", "allowlist")


@pytest.mark.parametrize("empty", ["[]", "", "null"])
def test_an_empty_allow_list_allows_nothing(load, empty):
    assert load(f"agents:\n  defaults:\n    tools:\n      allow: {empty}").default_agent.tools.allow == ()


def test_one_value_stands_for_a_list(load):
    config = load("""
owner: telegram:111
admins: discord:role:555
channels: {discord: {allowFrom: 222, groups: 333}}
agents:
  list: {id: solo, fallbacks: openai/x, tools: {allow: read}}
bindings: {agentId: solo, match: {roles: 444}}
""")
    agent, bot = config.default_agent, config.channels["discord"]
    assert (config.owner, config.admins) == (("telegram:111",), ("discord:role:555",))
    assert (bot.allow_from, bot.groups, config.bindings[0].match.roles) == (("222",), ("333",), ("444",))
    assert (agent.id, agent.fallbacks, agent.tools.allow) == ("solo", ("openai/x",), ("read",))


def test_snake_case_keys(load):
    config = load("max_concurrent_runs: 3\nchannels: {telegram: {dm_policy: Open}}")
    assert (config.max_concurrent_runs, config.channels["telegram"].dm_policy) == (3, "open")


def test_aliases_and_merges(load):
    config = load("""
channels:
  telegram: &bot {dmPolicy: open, groups: &groups [1, 2]}
  support: {<<: *bot, type: telegram, dmPolicy: disabled, blockFrom: *groups}
""")
    bot = config.channels["support"]
    assert (bot.dm_policy, bot.groups, bot.block_from) == ("disabled", ("1", "2"), ("1", "2"))


def test_an_agent_overrides_the_defaults_key_by_key(load, tmp_path):
    (tmp_path / "b.md").write_bytes("Aus der Datei.\r\n".encode("utf-16"))
    first, second = load("""
agents:
  defaults: {model: openai/x, instructions: Shared., tools: {deny: [write]}, limits: {maxSteps: 5}}
  list:
    - id: a
    - {id: b, instructionsFile: b.md, tools: {allow: [read]}, limits: {runTimeoutSeconds: 9}}
""").agents.list
    assert (first.instructions, first.tools.allow) == ("Shared.", ("*",))
    assert (second.instructions, second.model) == ("Aus der Datei.", "openai/x")
    assert (second.tools.allow, second.tools.deny) == (("read",), ("write",))
    assert (second.limits.max_steps, second.limits.run_timeout_seconds) == (5, 9)


def test_the_shipped_file_loads_with_no_variable_set(load):
    config = load((Path(__file__).parents[2] / "agents.yaml").read_bytes())
    assert {name: bot.enabled for name, bot in config.channels.items()} == dict.fromkeys(
        ["telegram", "slack", "discord"], False
    )
    assert config.warnings == ()
