"""Where the file is found, and where its variables come from."""

import os

import pytest

from gateway.config import DEFAULT_MODELS, ConfigError, load_config

WITH_TOKEN = "channels:\n  telegram:\n    token: ${T}\n"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_the_lookup_order(tmp_path, monkeypatch):
    home = write(tmp_path / "home/.baton/agents.yaml")
    assert load_config().path == home
    here = write(tmp_path / "agents.yaml")
    assert load_config().path == here
    named = write(tmp_path / "home/named.yaml")
    monkeypatch.setenv("BATON_CONFIG", "~/named.yaml")
    assert load_config().path == named
    given = write(tmp_path / "given.yaml")
    assert load_config(given).path == given


def test_a_named_file_that_is_missing_is_not_replaced_by_another(tmp_path, monkeypatch):
    write(tmp_path / "agents.yaml")
    with pytest.raises(ConfigError, match=r"gone\.yaml: --config names this"):
        load_config(tmp_path / "gone.yaml")
    monkeypatch.setenv("BATON_CONFIG", "gone.yaml")
    with pytest.raises(ConfigError, match=r"gone\.yaml: \$BATON_CONFIG names this"):
        load_config()


def test_with_no_file_the_error_says_where_it_looked(tmp_path):
    with pytest.raises(ConfigError) as caught:
        load_config()
    assert f"{tmp_path}/agents.yaml" in str(caught.value)
    assert f"{tmp_path}/home/.baton/agents.yaml" in str(caught.value)


def test_paths_and_the_env_file_start_at_the_files_folder(tmp_path):
    write(tmp_path / ".env", "T=wrong")
    write(tmp_path / "bot/.env", "T=right")
    text = WITH_TOKEN + "stateDir: state\nagents: {list: [{id: a, workspace: ../work}, {id: b, workspace: ~/b}]}"
    config = load_config(write(tmp_path / "bot/agents.yaml", text))
    assert (config.channels["telegram"].token, config.state_dir) == ("right", tmp_path / "bot/state")
    assert [agent.workspace for agent in config.agents.list] == [tmp_path / "work", tmp_path / "home/b"]


@pytest.mark.parametrize(
    "env",
    [
        "T=1:a#b$c",
        "T = 1:a#b$c  ",
        "# keys\n\nexport T='1:a#b$c' # the bot",
        'T="1:a#b$c"',
        "T=old\nT=1:a#b$c",
        "T=1:a#b$c\nT=",
        "ID=1\nT=${ID}:a#b$c",
    ],
)
def test_ways_to_write_the_env_file(load, env):
    assert load(WITH_TOKEN, env).channels["telegram"].token == "1:a#b$c"
    assert "T" not in os.environ


@pytest.mark.parametrize("line", ["T: abc", "set T=abc", '$env:T="abc"', 'T="abc', "abc"])
def test_a_line_that_sets_nothing_is_an_error(errors, line):
    assert errors("", f"A=1\n\n{line}\n") == [".env:3: write this line as NAME=value"]


@pytest.mark.parametrize(("exported", "token"), [("process", "process"), ("", "file")])
def test_the_process_wins_over_the_env_file_unless_it_is_empty(load, monkeypatch, exported, token):
    monkeypatch.setenv("T", exported)
    assert load(WITH_TOKEN, "T=file").channels["telegram"].token == token


def test_a_folder_called_env_is_passed_over(tmp_path):
    (tmp_path / ".env").mkdir()
    assert load_config(write(tmp_path / "agents.yaml", "web: {port: 1}")).web.port == 1


def test_variables_work_in_any_value(load):
    config = load(
        "owner: [telegram:${ID}, '${EMPTY}']\nweb: {port: ${PORT:-81}, host: ${EMPTY:-::1}}\n"
        "agents: {defaults: {instructions: 'Say $${HOME} for $5.'}} # ${UNSET}",
        "ID=111\nEMPTY=",
    )
    assert (config.owner, config.web.port, config.web.host) == (("telegram:111",), 81, "::1")
    assert config.default_agent.instructions == "Say ${HOME} for $5."


def test_a_variables_value_is_never_read_as_yaml(load, monkeypatch):
    monkeypatch.setenv("T", "x\nowner: [telegram:666] # ${HOME}")
    config = load("agents:\n  defaults:\n    instructions: ${T}")
    assert (config.default_agent.instructions, config.owner) == (os.environ["T"], ())


@pytest.mark.parametrize(
    ("value", "says"), [("${NOPE}", "NOPE is not set; add it to .env"), ("$T", "needs braces"), ("${T", "${NAME}")]
)
def test_a_variable_that_cannot_be_filled_in(errors, value, says):
    (error,) = errors(WITH_TOKEN.replace("${T}", value), "T=abc")
    assert error.startswith("agents.yaml:3: channels.telegram.token: ")
    assert says in error


@pytest.mark.parametrize("key", DEFAULT_MODELS)
def test_the_default_model_follows_the_key_that_is_set(load, key):
    model = load("", f"ANTHROPIC_API_KEY=\n{key}=sk-1").default_agent.model
    assert model.partition("/")[0] == key.removesuffix("_API_KEY").lower()
