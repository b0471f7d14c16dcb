import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.policy import decide
from gateway.config import ToolSettings
from gateway.tools.registry import TOOLS, permitted_names

EVERY = set(TOOLS)
FS = {"read", "write", "edit", "list", "grep"}
MEANING = {"*": EVERY, "group:fs": FS, "group:web": set(), "g*": {"grep"}, "*it*": {"write", "edit"}} | {
    name: {name} for name in FS
}
STRICTNESS = ["allow", "ask", "deny"]

patterns = st.lists(st.sampled_from(sorted(MEANING)), max_size=2)
layer = st.builds(
    lambda allow, deny, ask, owner_only: ToolSettings(allow=allow, deny=deny, ask=ask, owner_only=owner_only),
    st.just(["*"]) | patterns,
    st.just([]) | patterns,
    patterns,
    patterns,
)
gates = st.lists(layer, min_size=1, max_size=3)
tools = st.sampled_from([TOOLS[name] for name in sorted(FS)])
roles = st.sampled_from(["owner", "admin", "guest"])


def strictness(*arguments):
    return STRICTNESS.index(decide(*arguments).action)


@given(tools, layer, roles, st.booleans())
def test_one_layer_means_what_the_manual_says(tool, settings, role, in_group):
    def listed(setting):
        return any(tool.name in MEANING[pattern] for pattern in setting)

    denied = listed(settings.deny) or not listed(settings.allow) or (listed(settings.owner_only) and role == "guest")
    asked = listed(settings.ask) or (listed(settings.owner_only) and in_group)
    assert decide(tool, [settings], role, in_group).action == ("deny" if denied else "ask" if asked else "allow")
    assert (tool.name in permitted_names(settings, role, in_group)) == (not denied)


@given(tools, gates, roles, st.booleans())
def test_a_gate_is_as_strict_as_its_strictest_layer(tool, layers, role, in_group):
    assert strictness(tool, layers, role, in_group) == max(strictness(tool, [one], role, in_group) for one in layers)


@given(tools, gates, st.booleans())
def test_admins_equal_the_owner_and_guests_never_get_more(tool, layers, in_group):
    assert decide(tool, layers, "admin", in_group) == decide(tool, layers, "owner", in_group)
    assert strictness(tool, layers, "guest", in_group) >= strictness(tool, layers, "owner", in_group)


@pytest.mark.parametrize(
    ("settings", "role", "action", "named"),
    [
        ({"deny": ["Write"]}, "owner", "deny", "tools.deny"),
        ({"allow": []}, "owner", "deny", "tools.allow"),
        ({"ask": ["group:fs"]}, "owner", "ask", "tools.ask"),
        ({"owner_only": ["write"]}, "guest", "deny", "tools.ownerOnly"),
        ({"owner_only": ["write"]}, "owner", "ask", "tools.ownerOnly"),
    ],
)
def test_the_reason_names_the_setting(settings, role, action, named):
    verdict = decide(TOOLS["write"], [ToolSettings(**settings)], role, in_group=True)
    assert verdict.action == action
    assert named in verdict.reason
