"""OpenClaw's bots, one for each account of a channel: their logins, and how they write ids."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from channels.openclaw import DIALECTS, REFUSED, Dialect
from channels.platform import Platform
from gateway.admin.openclaw.plan import Data, Plan, fault_in, name_for
from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source
from gateway.config import platforms
from gateway.config.chats import EVERYBODY, settings_model
from gateway.config.ids import checked_id

DEFAULT = "default"


@dataclass
class Account:
    source: Source
    platform: Platform
    id: str
    name: str
    """The channel's name in Baton."""
    rules: Section
    """Its settings, over its channel's."""
    settings: Data = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.platform.name]

    def id_in(self, written: str, shape: Literal["user", "group", "thread"]) -> str | None:
        """Return the bare id, or None for a name or anything else that is no id of that shape."""
        prefixes = "|".join([self.platform.name, "user", "group", "channel", *self.dialect.prefixes])
        id = re.sub(r"^<[@#]!?(\w+)>$", r"\1", re.sub(rf"(?i)^(?:(?:{prefixes}):)+", "", written.strip()))
        id = id.upper() if self.dialect.upper_case_ids and re.search(r"\d", id) else id  # without a digit, it is a name
        try:
            return checked_id(id, [self.platform]) if self.platform.ids.fits(id, shape) else None
        except ValueError:
            return None

    def place_in(self, written: str) -> tuple[str | None, str | None]:
        """Return the ids of a group and of a thread in it."""
        chat, *thread = re.split(r":(?:topic|thread):", written, maxsplit=1)
        if thread and not self.platform.ids.fits(thread[0], "thread"):
            return None, None
        return self.id_in(chat, "group"), next(iter(thread), None)

    def people(self, rules: Section, key: str) -> list[str] | None:
        """Read a list of people, which may hold `*`."""
        written = rules.texts(key)
        return None if written is None else self.resolved(written, rules.holder(key).name(key))

    def resolved(self, written: Sequence[str], where: str) -> list[str]:
        ids = []
        for entry in (member for each in written for member in self._members(each)):
            if id := EVERYBODY if entry.strip() == EVERYBODY else self.id_in(entry, "user"):
                ids.append(id)
            else:
                self.source.has_other_people = True
                self.source.report.leave(f"{where}, {entry}", "it is no fixed id of a person, so it lets nobody in")
        return list(dict.fromkeys(ids))

    def _members(self, entry: str) -> list[str]:
        if entry.startswith("accessGroup:"):
            group = self.source.config.section("accessGroups", entry.partition(":")[2])
            if group.peek("type") == "message.senders" == group.text("type"):
                lists = (group.section("members").texts(key) or () for key in (EVERYBODY, self.platform.name))
                return [member for each in lists for member in each if member != EVERYBODY]
        return [entry]

    def paired(self) -> list[str]:
        """Those whose pairing was approved."""
        name, folder = self.platform.name, self.source.root / "credentials"
        stems = [f"{name}-{self.id}", *([name] if self.id == DEFAULT else [])]
        paths = [path for stem in stems if (path := folder / f"{stem}-allowFrom.json").exists()]
        if (rows := self.source.state("channel_pairing_allow_entries")) is not None:
            for path in paths:
                self.source.report.leave(str(path), "it may be outdated, as OpenClaw's database holds the pairings")
            entries = [row["entry"] for row in rows if (row["channel_key"], row["account_id"]) == (name, self.id)]
        else:
            files = map(self.source.json, paths)
            entries = [each for data in files for each in Section(data, self.source.report).texts("allowFrom") or ()]
        return [id for id in self.resolved(entries, f"pairings of {self.name}") if id != EVERYBODY]


def accounts(source: Source, plan: Plan) -> Iterator[Account]:
    channels, names = source.config.section("channels"), list(platforms.entry_points())
    logins: list[object] = []
    for name in (name for name in channels.data if name not in ("defaults", "modelByChannel")):
        if name not in DIALECTS or name not in platforms.entry_points():
            channels.leave(REFUSED.get(name, "Baton has no such channel"), name)
            entry = channels.peek(name)
            source.has_other_people |= isinstance(entry, dict) and entry.get("enabled") is not False
            continue
        root, dialect = channels.section(name), DIALECTS[name]
        listed = {id.lower(): entry for id, entry in root.section("accounts").entries().items()}
        variables = [token.variable for token in platforms.get(name).settings.tokens().values()]
        keys = [key for each in dialect.tokens.values() for key in each]
        if not listed or any(map(root.peek, keys)) or any(map(source.own_variables.get, variables)):
            listed = {DEFAULT: root.section("accounts", DEFAULT)} | listed
        is_off = source.config.section("plugins", "entries", name).flag("enabled") is False
        for id, entry in listed.items():
            if is_off or False in (root.flag("enabled"), entry.flag("enabled")):
                (entry or root).leave("it is switched off")
                continue
            ours = name if id == DEFAULT else name_for(f"{name}-{id}", names, name)
            account = Account(source, platforms.get(name), id, ours, entry.over(root))
            if fault := _log_in(account, entry, plan, logins):
                source.has_other_people = True
                (entry or root).leave(fault)
            else:
                yield account


def _log_in(account: Account, entry: Section, plan: Plan, logins: list[object]) -> str | None:
    """Fill in the account's tokens and addresses, or say why it can't be brought."""
    source, dialect, is_default = account.source, account.dialect, account.id == DEFAULT
    own = account.rules if is_default else entry  # another account with the channel's token would be the same bot
    variables = {name: token.variable for name, token in account.platform.settings.tokens().items()}
    tokens = dict.fromkeys(dialect.tokens, "")
    for name, keys in dialect.tokens.items():
        if dialect.new_token:
            for key in keys:
                own.leave(dialect.new_token, key)
        elif any(map(own.peek, keys)):
            tokens[name] = next(filter(None, (source.secret(own, key) for key in keys)), "")
        elif is_default:
            tokens[name] = source.variable(variables[name])
    others = {name: text for name, key in dialect.settings.items() if (text := account.rules.text(key))}
    if fault := fault_in(settings_model(account.platform), {"type": account.platform.name, **others, **tokens}):
        return f"{fault}. Put that right in openclaw.json, and import into a new folder"
    if not set(logins).isdisjoint(filter(None, tokens.values())):
        return "another account has the same token"
    logins += tokens.values()
    account.settings |= {} if is_default else {"type": account.platform.name}
    for name, text in others.items():
        known = account.rules.variables_in(dialect.settings[name])
        account.settings[name] = plan.unless_secret(f"{account.name}_{name}", text, known)
    for name, token in tokens.items():
        usual = variables[name] if is_default else ""
        reference = account.settings[name] = plan.secret(usual or f"{account.name}_{name}", token)
        if not token:
            plan.report.change(f"channel {account.name}", f"it is off until you fill in {reference[2:-3]} in .env")
    return None
