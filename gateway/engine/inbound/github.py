"""Cuts a GitHub event down to the parts that matter, and finds the pull request that it is about."""

import re
from typing import Any

from gateway.agent.models import tokens

MAX_DESCRIPTION_TOKENS = 500
_MAX_DEPTH = 8
_NOISE = re.compile(r"(?!html_url$|target_url$|details_url$)(.*_url|_links|node_id|tree_id|reactions|installation)")
_NAMED_BY = {"login": "login", "full_name": "full_name", "slug": "name", "color": "name"}
"""A person, a repository, an app or a label is known by the first field, and is replaced by the second."""
_OF_A_PULL_REQUEST = (
    *("number", "title", "body", "user", "state", "draft", "merged", "merged_by", "html_url", "head", "base"),
    *("labels", "assignees", "requested_reviewers", "commits", "changed_files", "additions", "deletions"),
)


def essentials(payload: dict[str, Any]) -> dict[str, Any]:
    """An event is mostly addresses of GitHub's API, and the same people and repository described again and again."""
    if isinstance(pull := payload.get("pull_request"), dict):
        pull = {name: pull[name] for name in _OF_A_PULL_REQUEST if name in pull}
        if isinstance(pull.get("body"), str):
            pull["body"] = tokens.clipped(pull["body"], MAX_DESCRIPTION_TOKENS)
        payload = payload | {"pull_request": pull}
    return _fields(payload, 0)


def _fields(value: dict[str, Any], depth: int) -> dict[str, Any]:
    kept = ((name, _short(each, depth + 1)) for name, each in value.items() if not _NOISE.fullmatch(name))
    return {name: each for name, each in kept if each not in (None, "", [], {}) and not _is_api_address(each)}


def _short(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_short(each, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    names = (value.get(name) for mark, name in _NAMED_BY.items() if mark in value)
    return next((name for name in names if isinstance(name, str)), None) or _fields(value, depth)


def _is_api_address(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"https?://(api\.[^/\s]+|[^/\s]+/api/v3)/\S*", value))


def pull_request_of(payload: dict[str, Any]) -> str | None:
    """The event's pull request, as `owner/repository#number`. GitHub reports a comment on one as one on an issue."""
    checks = (payload.get(name) for name in ("check_run", "check_suite", "workflow_run"))
    checked = next((check.get("pull_requests") for check in checks if isinstance(check, dict)), None)
    match payload, checked:
        case {"pull_request": {"number": int(number)}} | {"issue": {"pull_request": {}, "number": int(number)}}, _:
            pass
        case _, [{"number": int(number)}]:
            pass
        case _:
            return None
    repository = payload.get("repository")
    return f"{repository.get('full_name', '') if isinstance(repository, dict) else ''!s:.140}#{number!s:.12}"
