"""Finds the requests' working trees that `baton prune` may delete, and deletes them. Their branches stay."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

from gateway.backends.workspace.folders import AUDIENCES, TREES, folder_name, tree_workspace
from gateway.backends.workspace.git import GitError
from gateway.backends.workspace.tree import Tree
from gateway.config import Config


def find_old(config: Config, cutoff: datetime, busy_requests: Collection[str]) -> tuple[list[Tree], list[Tree]]:
    """The trees that no run has used since the cutoff: those whose work is all committed, and the others."""
    saved: list[Tree] = []
    unsaved: list[Tree] = []
    for agent in config.agents.list:
        for folder in sorted(config.state_dir.glob(f"{AUDIENCES}/*/{folder_name(agent.id)}/{TREES}/*")):
            request_id = folder.name.partition("-")[0]
            if not agent.workspace or request_id in busy_requests:
                continue
            tree = Tree(tree_workspace(folder.parents[1], request_id, agent.workspace), agent.workspace)
            with suppress(OSError):  # it is of a workspace that the agent no longer has
                if tree.folder == folder and tree.is_made and tree.used_at < cutoff.timestamp():
                    (saved if tree.is_saved() else unsaved).append(tree)
    return saved, unsaved


def remove(trees: Iterable[Tree], cutoff: datetime) -> list[str]:
    """Delete the trees that are still old and saved. Returns what went wrong."""
    failed = []
    for tree in trees:
        try:
            tree.remove_if_saved(used_before=cutoff.timestamp())
        except (GitError, OSError) as error:
            failed.append(f"{tree.work}: {error}")
    return failed
