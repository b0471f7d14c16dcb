import re

from hypothesis import example, given
from hypothesis import strategies as st

from gateway.backends.workspace.folders import folder_name, folders_for
from gateway.config import load_config

CONFIG = """
agents:
  list:
    - id: main
    - id: coder
      workspace: .
      instructionsFile: coder.md
"""


@given(st.sets(st.text() | st.text("aA:-._/", max_size=3)))
@example({"slack:U1", "slack:u1", "slack-u1", folder_name("slack:u1"), "..", "", "x" * 999, "x" * 1000})
def test_folder_names_are_safe_and_differ_even_without_case(keys):
    names = {folder_name(key) for key in keys}
    assert len(names) == len(keys)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,100}", name) for name in names)


def test_what_is_shared_and_what_is_not(put, home):
    put("coder.md")
    config = load_config(put("agents.yaml", CONFIG))
    main, coder = config.agent_by_id.values()
    group = folders_for(config, main, "slack:group:C1", "agent:main:slack:group:C1")
    thread = folders_for(config, main, "slack:group:C1", "agent:main:slack:group:C1:thread:1")
    owner = folders_for(config, main, "owner", "agent:main:main")
    named = folders_for(config, coder, "owner", "agent:coder:main")

    assert (group.workspace, group.memory) == (thread.workspace, thread.memory)
    assert len({each.workspace for each in (group, owner, named)}) == 3
    assert len({each.memory for each in (group, owner, named)}) == 3
    assert len({each.scratch for each in (group, thread, owner, named)}) == 4
    assert owner.memory == home / ".baton/audiences/owner/main/memory"
    assert named.workspace == home
    assert named.hidden == (home / "agents.yaml", home / ".env")
    assert owner.read_only == (home / "coder.md",)
    assert not owner.memory.parent.exists()
