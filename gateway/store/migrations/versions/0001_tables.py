"""The first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _address() -> list[sa.Column[Any]]:
    return [
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("chat", sa.String(), nullable=False),
        sa.Column("thread", sa.String()),
    ]


def _envelope() -> list[sa.Column[Any]]:
    return [
        *_address(),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("trigger_id", sa.String(), nullable=False),
        sa.Column("ceiling", sa.Text(), nullable=False),
        sa.Column("message_id", sa.String()),
        sa.Column("streaming", sa.Boolean(), nullable=False),
        sa.Column("cause", sa.String(), nullable=False),
        sa.Column("trigger_agent", sa.String()),
        sa.Column("chat_key", sa.String()),
        sa.Column("origin", sa.Text()),
        sa.Column("task_id", sa.String()),
        sa.Column("job_id", sa.String()),
        sa.Column("timeout", sa.Float()),
        sa.Column("hops", sa.Integer(), nullable=False),
    ]


def upgrade() -> None:
    op.create_table(
        "access_grant",
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("subject", "scope", "kind"),
    )
    op.create_table(
        "approval",
        *_envelope(),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("asked_at", sa.Text(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("for_session", sa.Boolean(), nullable=False),
        sa.Column("used", sa.Boolean(), nullable=False),
        sa.Column("left_behind", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_approval_run_id", "approval", ["run_id"])
    op.create_index("ix_approval_session_id", "approval", ["session_id"])
    op.create_index("ix_approval_state", "approval", ["state"])
    op.create_index("ix_approval_trigger_id", "approval", ["trigger_id"])
    op.create_table(
        "arrival",
        *_address(),
        sa.Column("source_id", sa.String(), primary_key=True),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("fate", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
    )
    op.create_index("ix_arrival_sender", "arrival", ["sender", "sent_at"])
    op.create_table(
        "audit",
        *_address(),
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("event", sa.String(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("arguments", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("decided_by", sa.String()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "batch",
        *_envelope(),
        sa.Column("parent_run_id", sa.String(), nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("mode", sa.String(), nullable=False),
    )
    op.create_index("ix_batch_open", "batch", ["delivered", "session_key"])
    op.create_index("ix_batch_parent_run_id", "batch", ["parent_run_id"])
    op.create_index("ix_batch_trigger_id", "batch", ["trigger_id"])
    op.create_table(
        "channel_state",
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("channel", "key"),
    )
    op.create_table(
        "chat_move",
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("new", sa.String(), nullable=False),
        sa.Column("old", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("channel", "new"),
    )
    op.create_table(
        "chatter",
        *_address(),
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
    )
    op.create_index("ix_chatter_address", "chatter", ["channel", "chat", "thread"])
    op.create_table(
        "entry",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_entry_conversation", "entry", ["session_id", "id"])
    op.create_index("ix_entry_kind", "entry", ["session_id", "kind", "id"])
    op.create_index("ix_entry_run_id", "entry", ["run_id"])
    op.create_index("ix_entry_session_key", "entry", ["session_key"])
    op.create_table(
        "firing",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("outcome", sa.String()),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("trigger_id", sa.String()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("id"),
    )
    op.create_index("ix_firing_job", "firing", ["job_id", "number"])
    op.create_index("ix_firing_run_id", "firing", ["run_id"])
    op.create_table(
        "forget",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("confirmed_at", sa.DateTime(timezone=True)),
    )
    op.create_index("ix_forget_audience", "forget", ["audience"])
    op.create_table(
        "handoff",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("person", sa.String(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("in_workspace", sa.Boolean(), nullable=False),
        sa.Column("files", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_handoff_person", "handoff", ["person"])
    op.create_table(
        "inbox",
        *_envelope(),
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("source_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("run_id", sa.String()),
        sa.Column("attachments", sa.Text(), nullable=False),
        sa.Column("call", sa.Text()),
        sa.Column("footer", sa.Text(), nullable=False),
        sa.Column("fallback", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("source_id"),
    )
    op.create_index("ix_inbox_address", "inbox", ["channel", "chat", "thread"])
    op.create_index("ix_inbox_state", "inbox", ["state", "session_key", "id"])
    op.create_index("ix_inbox_trigger_id", "inbox", ["trigger_id"])
    op.create_table(
        "job",
        *_envelope(),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("source", sa.String(), nullable=False),
        sa.Column("written", sa.Text(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("anchor", sa.DateTime(timezone=True), nullable=False),
        sa.Column("next_due", sa.DateTime(timezone=True)),
        sa.Column("workspace_of", sa.String()),
        sa.Column("workspace_access", sa.String(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("paused_because", sa.Text(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("last_output", sa.Text(), nullable=False),
    )
    op.create_index("ix_job_audience", "job", ["audience"])
    op.create_index("ix_job_due", "job", ["paused", "next_due"])
    op.create_index("ix_job_trigger_id", "job", ["trigger_id"])
    op.create_table(
        "lease",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("holder", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "model_call",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("trigger_id", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("input_tokens", sa.Integer(), nullable=False),
        sa.Column("output_tokens", sa.Integer(), nullable=False),
        sa.Column("cached_tokens", sa.Integer(), nullable=False),
        sa.Column("cache_write_tokens", sa.Integer(), nullable=False),
        sa.Column("cost", sa.Float()),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("held_tokens", sa.Integer(), nullable=False),
        sa.Column("held_cost", sa.Float(), nullable=False),
        sa.Column("day", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_model_call_day", "model_call", ["day"])
    op.create_index("ix_model_call_run_id", "model_call", ["run_id"])
    op.create_index("ix_model_call_session_key", "model_call", ["session_key"])
    op.create_index("ix_model_call_trigger_id", "model_call", ["trigger_id"])
    op.create_table(
        "outbox",
        *_address(),
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("delivery_id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("buttons", sa.Text(), nullable=False),
        sa.Column("file_name", sa.Text()),
        sa.Column("file_content", sa.LargeBinary()),
        sa.Column("preview_id", sa.String()),
        sa.Column("receipts", sa.Text(), nullable=False),
        sa.Column("unsure_since", sa.DateTime(timezone=True)),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("failing_since", sa.DateTime(timezone=True)),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True)),
        sa.UniqueConstraint("delivery_id"),
    )
    op.create_index("ix_outbox_address", "outbox", ["channel", "chat", "thread"])
    op.create_index("ix_outbox_state", "outbox", ["state", "channel", "chat", "id"])
    op.create_table(
        "pairing",
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("platform", sa.String(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("code", sa.String(), nullable=False),
        sa.Column("held", sa.Text(), nullable=False),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.Column("told_at", sa.DateTime(timezone=True)),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("channel", "user_id"),
        sa.UniqueConstraint("code"),
    )
    op.create_table(
        "pin",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("session_key", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
    )
    op.create_index("ix_pin_session_key", "pin", ["session_key"])
    op.create_table(
        "run",
        *_envelope(),
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("wake_at", sa.DateTime(timezone=True)),
        sa.Column("outcome", sa.String()),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("resumes", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
    )
    op.create_index("ix_run_state", "run", ["state", "session_key"])
    op.create_index("ix_run_trigger_id", "run", ["trigger_id"])
    op.create_table(
        "session",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("audience", sa.String(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("model", sa.String()),
        sa.Column("context_tokens", sa.Integer(), nullable=False),
        sa.Column("compactions", sa.Integer(), nullable=False),
        sa.Column("view_from", sa.Integer(), nullable=False),
        sa.Column("returns_to", sa.String()),
        sa.Column("channel", sa.String()),
        sa.Column("parent_key", sa.String()),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("depth_limit", sa.Integer()),
        sa.Column("narrowed_by", sa.Text(), nullable=False),
        sa.Column("workspace_of", sa.String()),
        sa.Column("workspace_access", sa.String(), nullable=False),
        sa.Column("archive_at", sa.DateTime(timezone=True)),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_session_audience", "session", ["audience"])
    op.create_index("ix_session_parent_key", "session", ["parent_key"])
    op.create_table(
        "side",
        sa.Column("place", sa.String(), primary_key=True),
        sa.Column("session_key", sa.String(), nullable=False),
    )
    op.create_index("ix_side_session_key", "side", ["session_key"])
    op.create_table(
        "task",
        *_envelope(),
        sa.Column("parent_run_id", sa.String(), nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("batch_id", sa.String()),
        sa.Column("child_key", sa.String(), nullable=False),
        sa.Column("child_ceiling", sa.Text(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("task_type", sa.Text(), nullable=False),
        sa.Column("child_timeout", sa.Float()),
        sa.Column("files", sa.Text(), nullable=False),
        sa.Column("turns", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.String()),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("cost", sa.Float()),
        sa.Column("files_written", sa.Text(), nullable=False),
        sa.Column("rating", sa.Integer()),
        sa.UniqueConstraint("id"),
    )
    op.create_index("ix_task_batch_id", "task", ["batch_id"])
    op.create_index("ix_task_child_key", "task", ["child_key"])
    op.create_index("ix_task_parent", "task", ["session_key", "delivered"])
    op.create_index("ix_task_parent_run_id", "task", ["parent_run_id"])
    op.create_index("ix_task_state", "task", ["state"])
    op.create_index("ix_task_trigger_id", "task", ["trigger_id"])
    op.create_index("ix_task_type", "task", ["task_type", "ended_at"])
    op.create_table(
        "wait",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("call_id", sa.String(), nullable=False),
        sa.Column("tool", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("ids", sa.Text(), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("run_id", "call_id"),
    )
