"""The store that nio's encryption machine writes to. It collects changes, which the caller commits to Baton's store."""

import json
from datetime import UTC, datetime

from nio.crypto import DeviceStore, GroupSessionStore, InboundGroupSession, OlmAccount, Session, SessionStore

from channels.matrix.state import State


class KeyStore:
    def __init__(self, state: State, device: str) -> None:
        self._state, self._device = state, device
        self.changes: dict[str, str | None] = {}

    def load_account(self) -> OlmAccount | None:
        saved = json.loads(self._state.get("account") or "{}")
        if saved.get("device") == self._device:
            return OlmAccount.from_pickle(saved["pickle"].encode(), shared=saved["shared"])
        # A new token is a new device. The old one's room keys still open earlier messages.
        self.changes |= {f"olm:{id}": None for id in self._state.under("olm:")}
        return None

    def save_account(self, account: OlmAccount) -> None:
        saved = {"device": self._device, "pickle": account.pickle().decode(), "shared": account.shared}
        self.changes["account"] = json.dumps(saved)

    def load_sessions(self) -> SessionStore:
        sessions = SessionStore()
        for id, saved in self._state.under("olm:").items():
            if f"olm:{id}" not in self.changes:
                peer, made, pickle = json.loads(saved)
                local = datetime.fromtimestamp(made, UTC).astimezone().replace(tzinfo=None)  # as nio's times are
                sessions.add(peer, Session.from_pickle(pickle.encode(), local))
        return sessions

    def save_session(self, peer: str, session: Session) -> None:
        saved = [peer, session.creation_time.timestamp(), session.pickle().decode()]
        self.changes[f"olm:{session.id}"] = json.dumps(saved)

    def load_inbound_group_sessions(self) -> GroupSessionStore:
        sessions = GroupSessionStore()
        for saved in self._state.under("megolm:").values():
            pickle, *origin = json.loads(saved)
            sessions.add(InboundGroupSession.from_pickle(pickle.encode(), *origin))
        return sessions

    def save_inbound_group_session(self, session: InboundGroupSession) -> None:
        saved = [session.pickle().decode(), session.ed25519, session.sender_key, session.room_id]
        # Any member knows a session's id, and must not replace its key by sending it as their own.
        self.changes[f"megolm:{session.room_id} {session.sender_key} {session.id}"] = json.dumps(saved)

    # Other people's devices are asked for anew after each start. None is verified, and all are written to.

    def load_device_keys(self) -> DeviceStore:
        return DeviceStore()

    def save_device_keys(self, _: object) -> None:
        pass

    def load_outgoing_key_requests(self) -> dict[str, object]:
        return {}

    def is_device_ignored(self, _: object) -> bool:
        return True

    def is_device_verified(self, _: object) -> bool:
        return False

    is_device_blacklisted = is_device_verified
