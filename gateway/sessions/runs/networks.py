"""Decides whose sandboxed commands share a network."""

from collections.abc import Hashable

from gateway.sessions.runs import guests
from gateway.sessions.runs.run_context import RunContext


def network_key(caller: RunContext) -> Hashable:
    """Equal for the runs of one request whose senders have the same rights, since a server acts with its starter's."""
    run = caller.run
    rights = None if run.by_admin else (run.role, guests.entry(caller.config, run)[1])
    return caller.session.request_id, rights
