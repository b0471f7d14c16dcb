"""Explains how a message would be routed and admitted, for `baton route` and the dashboard."""

from typing import Any

from gateway import routing
from gateway.agent.policy import has_team_shell
from gateway.config import TERMINAL, Config
from gateway.routing import Grants, Origin
from gateway.routing.bindings import reasons, winner
from gateway.tools.registry import permitted_names
from gateway.tools.toolset import not_set_up


def explain_route(config: Config, origin: Origin, grants: Grants) -> dict[str, Any]:
    role = routing.role_of(config, grants, origin)
    chosen = routing.route(config, origin, role)
    admission = routing.admit(config, grants, origin, role, chosen)
    in_group, agent = origin.kind == "group", config.agent_by_id[chosen.agent_id]
    missing, best = not_set_up(config, agent), winner(config, origin)
    permitted = permitted_names(agent.tools, role, in_group, has_team_shell(config, agent))
    return {
        "agent": chosen.agent_id,
        "sessionKey": chosen.session_key,
        "audience": chosen.audience,
        "role": role,
        "tools": [name for name in permitted if name not in missing],
        "access": {"verdict": admission.verdict, "reason": admission.reason},
        "channelEnabled": origin.channel == TERMINAL or config.channels[origin.channel].enabled,
        "requireMention": in_group and chosen.require_mention,
        "bindings": [
            {
                "index": index,
                "line": config.lines["bindings", index],
                "agent": config.bindings[index].agent_id,
                "won": index == best,
                "reason": reason,
            }
            for index, reason in enumerate(reasons(config, origin))
        ],
    }
