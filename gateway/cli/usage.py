"""baton usage, baton agents and baton audit"""

from typing import Annotated

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, print_rows, transaction
from gateway.sessions.runs import spending
from gateway.sessions.runs.delegation.choice import metrics
from gateway.store import approvals


def usage(
    by: Annotated[str | None, typer.Option(help="agent, model, person or day. Default: each in turn.")] = None,
    days: Annotated[int, typer.Option(min=1, max=3660, help="How far back, counting today.")] = 7,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    if by not in (None, *spending.GROUPINGS):
        fail(f"--by takes {', '.join(spending.GROUPINGS)}.")
    config = config_of(config_path)
    with transaction(config) as db:
        rows = [
            {"by": grouping, "name": name, "calls": spend.calls, "tokens": spend.tokens}
            | {"cachedTokens": spend.cached_tokens, "cost": spend.cost, "unpricedCalls": spend.unpriced_calls}
            for grouping, totals in spending.by_grouping(db, config, days).items()
            for name, spend in totals
            if by in (None, grouping)
        ]
    print_rows(config, rows, list(rows[0]) if rows else [], as_json, "No model calls in that time.")


def agents(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    config = config_of(config_path)
    with transaction(config) as db:
        rows = metrics(db, config, None)
    print_rows(config, rows, list(rows[0]), as_json, "")


def audit(
    limit: Annotated[int, typer.Option(min=1)] = 200,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    config = config_of(config_path)
    with transaction(config) as db:
        rows = [
            {"at": row.created_at, "event": row.event, "tool": row.tool, "sender": row.sender, "by": row.decided_by}
            | {"channel": row.channel, "chat": row.chat_label, "thread": row.thread, "sessionKey": row.session_key}
            | {"detail": row.detail, "arguments": row.arguments if as_json else row.arguments[:80]}
            for row in approvals.audit(db, limit)
        ]
    columns = ["at", "event", "tool", "sender", "by", "sessionKey", "detail", "arguments"]
    print_rows(config, rows, columns, as_json, "Nothing has been asked or refused.")
