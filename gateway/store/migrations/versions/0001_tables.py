"""The first format. A column is written `name:type`, or `name` for a string, with a `?` if it may be null."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "": sa.String(),
    "text": sa.Text(),
    "int": sa.Integer(),
    "float": sa.Float(),
    "bool": sa.Boolean(),
    "time": sa.DateTime(timezone=True),
    "bytes": sa.LargeBinary(),
}
_ADDRESS = "channel chat thread?"
_ENVELOPE = f"""{_ADDRESS} session_key audience sender role trigger_id ceiling:text message_id? streaming:bool cause
    trigger_agent? chat_key? origin:text? task_id? job_id? timeout:float? hops:int"""
_DELEGATED = f"{_ENVELOPE} parent_run_id delivered:bool created_at:time started_at:time? ended_at:time?"


def _table(table: str, columns: str, *, key: str, unique: str = "") -> None:
    def column(written: str) -> sa.Column[Any]:
        name, _, kind = written.removesuffix("?").partition(":")
        return sa.Column(name, _TYPES[kind], nullable=written.endswith("?"))

    constraints = [sa.PrimaryKeyConstraint(*key.split()), *map(sa.UniqueConstraint, unique.split())]
    op.create_table(table, *map(column, columns.split()), *constraints)


def _indexes(table: str, *single_columns: str, **named: str) -> None:
    for name, columns in sorted(({name: name for name in single_columns} | named).items()):
        op.create_index(f"ix_{table}_{name}", table, columns.split())


def upgrade() -> None:
    _table("access_grant", "subject scope kind name:text created_at:time", key="subject scope kind")
    _table(
        "approval",
        f"""{_ENVELOPE} id run_id session_id call:text asked_at:text state for_session:bool used:bool left_behind:bool
        expires_at:time""",
        key="id",
    )
    _indexes("approval", "run_id", "session_id", "state", "trigger_id")
    _table("arrival", f"{_ADDRESS} source_id sender sent_at:time fate reason", key="source_id")
    _indexes("arrival", sender="sender sent_at")
    _table(
        "audit",
        f"""{_ADDRESS} id:int event tool:text arguments:text detail:text session_key audience sender decided_by?
        created_at:time""",
        key="id",
    )
    _table("batch", f"{_DELEGATED} id mode", key="id")
    _indexes("batch", "parent_run_id", "trigger_id", open="delivered session_key")
    _table("channel_state", "channel key value", key="channel key")
    _table("chat_move", "channel new old", key="channel new")
    _table("chatter", f"{_ADDRESS} id:int name:text text:text", key="id")
    _indexes("chatter", address="channel chat thread")
    _table("entry", "id:int session_key session_id audience run_id? kind entry:text created_at:time", key="id")
    _indexes("entry", "run_id", "session_key", conversation="session_id id", kind="session_id kind id")
    _table(
        "firing",
        "number:int id job_id due_at:time outcome? count:int detail:text run_id? trigger_id? created_at:time",
        key="number",
        unique="id",
    )
    _indexes("firing", "run_id", job="job_id number")
    _table("forget", "id audience sender text:text asked_at:time confirmed_at:time?", key="id")
    _indexes("forget", "audience")
    _table(
        "handoff",
        "id session_key audience person text:text path:text in_workspace:bool files:text created_at:time",
        key="id",
    )
    _indexes("handoff", "person")
    _table(
        "inbox",
        f"""{_ENVELOPE} id:int source_id kind state message:text run_id? attachments:text call:text? footer:text
        fallback:text created_at:time""",
        key="id",
        unique="source_id",
    )
    _indexes("inbox", "trigger_id", address="channel chat thread", state="state session_key id")
    _table(
        "job",
        f"""{_ENVELOPE} id source written:text schedule:text anchor:time next_due:time? workspace_of? workspace_access
        paused:bool paused_because:text failures:int last_output:text""",
        key="id",
    )
    _indexes("job", "audience", "trigger_id", due="paused next_due")
    _table("lease", "name holder expires_at:time", key="name")
    _table(
        "model_call",
        """id:int session_key session_id run_id trigger_id agent_id audience sender role model input_tokens:int
        output_tokens:int cached_tokens:int cache_write_tokens:int cost:float? estimated:bool held_tokens:int
        held_cost:float day created_at:time""",
        key="id",
    )
    _indexes("model_call", "day", "run_id", "session_key", "trigger_id")
    _table(
        "outbox",
        f"""{_ADDRESS} id:int delivery_id key state text:text buttons:text file_name:text? file_content:bytes?
        preview_id? receipts:text unsure_since:time? attempts:int error:text? created_at:time failing_since:time?
        due_at:time sent_at:time?""",
        key="id",
        unique="delivery_id",
    )
    _indexes("outbox", address="channel chat thread", state="state channel chat id")
    _table(
        "pairing",
        "channel user_id platform name:text code held:text accepted:bool told_at:time? expires_at:time",
        key="channel user_id",
        unique="code",
    )
    _table("pin", "id:int session_key audience text:text sender role", key="id")
    _indexes("pin", "session_key")
    _table(
        "run",
        f"""{_ENVELOPE} id session_id state wake_at:time? outcome? steps:int seconds:float resumes:int started_at:time
        ended_at:time?""",
        key="id",
    )
    _indexes("run", "trigger_id", state="state session_key")
    _table(
        "session",
        """key agent_id kind audience session_id epoch:int model? context_tokens:int compactions:int view_from:int
        returns_to? channel? parent_key? depth:int depth_limit:int? narrowed_by:text workspace_of? workspace_access
        archive_at:time? created_at:time updated_at:time""",
        key="key",
    )
    _indexes("session", "audience", "parent_key")
    _table("side", "place session_key", key="place")
    _indexes("side", "session_key")
    _table(
        "task",
        f"""{_DELEGATED} number:int id run_id kind state batch_id? child_key child_ceiling:text agent_id label:text
        text:text task_type:text child_timeout:float? files:text turns:int outcome? result:text tokens:int cost:float?
        files_written:text rating:int?""",
        key="number",
        unique="id",
    )
    _indexes("task", "batch_id", "child_key", "parent_run_id", parent="session_key delivered")
    _indexes("task", "state", "trigger_id", type="task_type ended_at")
    _table("wait", "run_id call_id tool kind ids:text deadline:time?", key="run_id call_id")
