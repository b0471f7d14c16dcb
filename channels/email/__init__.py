"""Email, over IMAP and SMTP."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, ClassVar, NoReturn
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from channels.checks import Check
from channels.platform import Asked, Capabilities, Ids, Platform, ProxySettings, Token
from channels.protocol import Channel

ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[A-Za-z\d-]{1,63}(?:\.[A-Za-z\d-]{1,63}){0,9}"
PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}

_PASSWORD = Token("EMAIL_PASSWORD", "Give the mailbox's password. Most providers want an app password for this.")
_ID_HINT = "an id on email is one whole address, such as me@example.org, and /whoami shows a thread's"


def _address(value: str) -> str:
    if not re.fullmatch(ADDRESS, value.strip(), re.ASCII):
        raise ValueError("write the address alone, such as baton@example.org")
    return value.strip()


def _url_of(protocol: str) -> AfterValidator:
    def checked(value: str) -> str:
        url = urlsplit(value.strip())
        has_more = "@" in url.netloc or url.path.strip("/") or url.query
        if url.scheme not in (protocol, f"{protocol}s") or not url.hostname or url.port == 0 or has_more:
            raise ValueError(f"write this as {protocol}s://HOST or, for STARTTLS, {protocol}://HOST, with any :PORT")
        return value.strip()

    return AfterValidator(checked)


class EmailSettings(ProxySettings):
    address: Annotated[str, AfterValidator(_address), Asked("The bot's own mail address")] = Field(
        description="The bot's address."
    )
    username: Annotated[str, Asked("Its login, if not that address")] = Field(
        default="", description="The login. Unset, the address."
    )
    password: Annotated[str, _PASSWORD] = Field(default="", description="The password, for both servers.")
    imap_url: Annotated[str, _url_of("imap"), Asked("Its IMAP server, such as imaps://imap.example.org")] = Field(
        description="`imaps://HOST`, or `imap://HOST` for STARTTLS."
    )
    smtp_url: Annotated[str, _url_of("smtp"), Asked("Its SMTP server, such as smtps://smtp.example.org")] = Field(
        description="`smtps://HOST`, or `smtp://HOST` for STARTTLS."
    )
    authserv_id: Annotated[str, Asked("The server's id in Authentication-Results; left empty, the check looks")] = (
        Field(default="", description="Whose Authentication-Results are believed. Unset, nobody gets in.")
    )

    @field_validator("api_url")
    @classmethod
    def _has_no_api(cls, _: object) -> NoReturn:
        raise ValueError("mail has no API; give imapUrl and smtpUrl")


class Email(Platform):
    title, order = "Email", 6
    settings = EmailSettings
    defaults: ClassVar = {"dm_policy": "allowlist"}
    extra_modules = ("imapclient", "aiosmtplib", "lxml")
    capabilities = Capabilities(edit=False, buttons=False, reactions=False)
    ids = Ids(user=ADDRESS, group="(?!)", thread=r"[0-9a-f]{12}", lower_case=True, hint=_ID_HINT)
    direct_chat_is_user = catches_up = True
    speech_format = "mp3"
    unheard_hint = "mail that is automatic, or whose sender is not proven, is only named in the log"

    def connect(self, name: str, settings: EmailSettings) -> Channel:
        from channels.email.channel import EmailChannel

        return EmailChannel(name, settings)

    def check(self, name: str, settings: EmailSettings, *, probe: bool, in_groups: bool) -> Check:
        from channels.email.checks import check

        return check(settings)

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        return {"mailbox": "", "read_until": at.isoformat()} if "mailbox" in state else {}

    def bot_id(self, settings: EmailSettings) -> str:
        return settings.address.lower()
