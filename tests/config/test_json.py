"""JSON configs, with the comments that people copy along with them."""

import pytest


@pytest.mark.parametrize(
    "text",
    [
        '{"web": {"port": 9  // then they stop\n}}',
        '// it\'s "mine": {\n{"web": {"port": 9}} // the end',
        '{\n\t"web": {\t// a: b\n\t\t// "port": 8,\n\t\t"port": 9// see https://example.org\n\t}\n}\n',
        '/* two\nlines */ {"web": /* ${UNSET} */ {"port":// here\n9,},}',
        '{\r\n"web": {"enabled": true // on\r\n, "host": "::1" // local\r\n, "port": 9}}',
        "{web: { // names without quotes\n host: '::1', // and single quotes\n port: 9}}",
        '{"web": {"port": ${PORT:-9}, // a variable\n}}',
    ],
)
def test_comments_are_left_out(load, text):
    assert load(text).web.port == 9


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"see https://example.org//a // b /* c */"', "see https://example.org//a // b /* c */"),
        (r'"a \" // b \\"', 'a " // b \\'),
        ("'a, // b'", "a, // b"),
        ("https://example.org//a", "https://example.org//a"),
        ("divide a // b in src/*.py", "divide a // b in src/*.py"),
    ],
)
def test_slashes_in_a_value_stay(load, written, meant):
    config = load(f'// a comment\n{{"agents": {{"defaults": {{"instructions": {written}}}}}}}')
    assert config.default_agent.instructions == meant


def test_yaml_has_no_such_comments(load):
    assert load("agents:\n  defaults:\n    instructions: |\n      // a\n").default_agent.instructions == "// a"


def test_errors_keep_their_lines(errors):
    [misspelt] = errors('// one\n{ /* two\nthree */\n"sesion": {} // four\n}')
    assert misspelt.startswith("agents.yaml:4: unknown setting 'sesion'")
    [no_comma] = errors('{ // one\n"web": {} // two\n"session": {}\n}')
    assert no_comma.startswith("agents.yaml:3: not valid")


def test_a_binding_may_name_a_channel_that_is_not_set_up_but_no_unknown_agent(load, errors):
    text = '{"channels": {"telegram": {}}, "bindings": [{"agentId": "%s",\n"match": {"%s": "telegarm"}}]}'
    [warning] = load(text % ("main", "channel")).warnings
    assert ":2: bindings[0].match.channel" in warning and "'telegarm'; did you mean 'telegram'?" in warning
    assert "unknown agent 'mian'" in errors(text % ("mian", "channel"))[0]
    assert "unknown setting 'chanel'" in errors(text % ("main", "chanel"))[0]
