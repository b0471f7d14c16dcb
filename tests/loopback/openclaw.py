"""Writes OpenClaw state folders, in the layouts of its releases 2026.3 (files) and 2026.9 (SQLite)."""

import json
import sqlite3

import zstandard

_STATE = """
create table channel_pairing_allow_entries (channel_key, account_id, entry);
create table channel_pairing_requests (channel_key, account_id, request_id);
create table config_machine_state (state_key, value_json);
create table cron_jobs (job_id, name, job_json, state_json, enabled, declaration_key);
create table cron_job_scratch (job_id, content);
create table secret_store_entries (scope_kind, name, value, deleted_at_ms);
"""
_AGENT = """
create table session_nodes (session_key, current_session_id, entry_json);
create table session_windows (session_id, session_key);
create table transcript_events (session_id, seq, event_json, event_zstd);
"""


def events(*messages):
    """A transcript in which a person and the agent take turns."""
    made = [{"type": "session", "id": "s"}]
    for at, content in enumerate(messages):
        message = {"role": "user", "content": content}
        if at % 2:
            message = {"role": "assistant", "content": [{"type": "text", "text": content}]}
        parent, time = f"e{at - 1}" if at else None, f"2026-03-01T10:00:{at:02}.000Z"
        made.append({"type": "message", "id": f"e{at}", "parentId": parent, "timestamp": time, "message": message})
    return made


class OpenClaw:
    def __init__(self, folder, newer=False):
        self.folder, self.newer = folder, newer
        self._databases, self._index, self._jobs, self._sessions = {}, {}, [], 0

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **config):
        self.write("openclaw.json", config)

    def insert(self, table, *values, agent=None):
        """The connection stays open, as a running OpenClaw's does, so the rows are in the -wal file alone."""
        name = f"agents/{agent}/agent/openclaw-agent.sqlite" if agent else "state/openclaw.sqlite"
        if name not in self._databases:
            self._databases[name] = sqlite3.connect(self.write(name, b""), isolation_level=None)
            self._databases[name].executescript(f"pragma journal_mode = wal; {_AGENT if agent else _STATE}")
        self._databases[name].execute(f"insert into {table} values ({', '.join('?' * len(values))})", values)

    def pair(self, channel, approved, waiting, account="default"):
        if self.newer:
            self.insert("channel_pairing_allow_entries", channel, account, approved)
            self.insert("channel_pairing_requests", channel, account, waiting)
        else:
            self.write(f"credentials/{channel}-{account}-allowFrom.json", {"allowFrom": [approved]})
            self.write(f"credentials/{channel}-pairing.json", {"requests": [{"id": waiting}]})

    def logins(self, **profiles):
        if self.newer:
            self.insert("config_machine_state", "authProfiles.store", json.dumps({"profiles": profiles}))
        else:
            self.write("agents/main/agent/auth-profiles.json", {"profiles": profiles})

    def job(self, name, schedule, **more):
        job = {"id": f"id-{name}", "name": name, "enabled": True, "schedule": schedule, "sessionTarget": "isolated"}
        job |= {"payload": {"kind": "agentTurn", "message": f"Do {name}."}} | more
        if self.newer:
            state, key = json.dumps(job.pop("state", {})), job.pop("declarationKey", None)
            self.insert("cron_jobs", job["id"], name, json.dumps(job), state, job["enabled"], key)
        else:
            self._jobs.append(job)
            self.write("cron/jobs.json", {"version": 1, "jobs": self._jobs})

    def session(self, key, transcript, **entry):
        """An event that is text is written as it is."""
        self._sessions += 1
        agent, id = key.split(":")[1], f"session-{self._sessions}"
        lines = [each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in transcript]
        if self.newer:
            self.insert("session_nodes", key, id, json.dumps(entry), agent=agent)
            self.insert("session_windows", id, key, agent=agent)
            for seq, line in enumerate(lines):
                stored = (None, zstandard.compress(line.encode())) if len(line) > 1024 else (line, None)
                self.insert("transcript_events", id, seq, *stored, agent=agent)
        else:
            file = f"/home/somebody/.openclaw/agents/{agent}/sessions/{id}.jsonl"
            self._index.setdefault(agent, {})[key] = {"sessionId": id, "sessionFile": file} | entry
            self.write(f"agents/{agent}/sessions/sessions.json", self._index[agent])
            self.write(f"agents/{agent}/sessions/{id}.jsonl", "\n".join(lines))

    def close(self):
        for database in self._databases.values():
            database.close()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
