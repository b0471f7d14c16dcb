"""Hands a mail to the SMTP server, and says whether one that failed may have arrived."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiosmtplib import SMTP, SMTPAuthenticationError, SMTPException, SMTPRecipientRefused, SMTPResponseException
from anyio import to_thread

from channels.email import EmailSettings
from channels.email.servers import TIMEOUT_SECONDS, Server, tls_context
from channels.errors import Refused, SendFailed, TryAgain

_DATA_SECONDS = 150
_OVER_QUOTA = "5.4.5"  # Gmail's daily limit, which passes


class WrongPassword(TryAgain):
    pass


@asynccontextmanager
async def logged_in(settings: EmailSettings) -> AsyncIterator[SMTP]:
    """A connection. Whatever fails on it is raised as `TryAgain`, unless it is a `SendFailed` already."""
    server = Server.at(settings.smtp_url)
    try:
        context = await to_thread.run_sync(tls_context)
        with await to_thread.run_sync(server.connect, settings.proxy, abandon_on_cancel=True) as connected:
            client = SMTP(
                hostname=server.host,
                sock=connected.dup(),
                local_hostname=settings.address.partition("@")[2],  # the machine's name would be in every mail
                use_tls=server.has_tls,
                start_tls=server.needs_starttls,
                tls_context=context,
                timeout=TIMEOUT_SECONDS,
            )
        try:
            await client.connect()
            await client.ehlo()
            if client.supports_extension("auth"):  # a relay on the same machine may ask for none
                await client.login(settings.username or settings.address, settings.password)
            yield client
            with suppress(SMTPException, OSError):
                await client.quit(timeout=2)
        finally:
            client.close()
    except (SMTPException, OSError) as error:
        if isinstance(error, SMTPAuthenticationError) and error.code >= 500:
            advice = f"{server} refused the password ({_reason(error)}). Check password and username."
            raise WrongPassword(advice) from None
        raise TryAgain(f"SMTP at {server} failed ({_reason(error)}). If this lasts, check smtpUrl.") from None


async def send(settings: EmailSettings, recipient: str, mail: bytes) -> None:
    async with logged_in(settings) as client:
        if 0 < (limit := _size_limit(client)) < len(mail):
            raise Refused(f"the mail server takes no mail of over {limit:,} bytes")
        await client.mail(settings.address)
        try:
            await client.rcpt(recipient)
        except SMTPRecipientRefused as error:
            raise _failure(error) from None
        try:
            await client.data(mail, timeout=_DATA_SECONDS)
        except (SMTPException, OSError) as error:
            if isinstance(error, SMTPResponseException) and error.code >= 400:
                raise _failure(error) from None
            raise TryAgain(f"the mail server gave no receipt ({_reason(error)})", may_have_arrived=True) from None


def _size_limit(client: SMTP) -> int:
    stated = client.esmtp_extensions.get("size", "").strip()
    return int(stated) if stated.isdecimal() else 0


def _failure(error: SMTPResponseException) -> SendFailed:
    will_pass = error.code < 500 or error.code == 530 or error.message.startswith(_OVER_QUOTA)  # 530: no login
    return (TryAgain if will_pass else Refused)(f"the mail server answered {_reason(error)}")


def _reason(error: Exception) -> str:
    text = f"{error.code} {error.message}" if isinstance(error, SMTPResponseException) else str(error)
    return " ".join(text.split()).rstrip(".") or type(error).__name__
