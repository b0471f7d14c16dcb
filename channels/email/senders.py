"""Decides, from its headers, whether a mail was written by a person to the bot, and by whom."""

import re
from dataclasses import dataclass
from email.message import Message

from channels.email import ADDRESS
from channels.email.mime import parse, words
from channels.types import Author

ANY_SERVER = "none"
MAX_HEADER_BYTES = 256_000

_MAX_LIST_CHARS = 20_000
_ITS_FROM = "the domain in From"
"""What a DMARC pass that names no domain is about."""
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf'{_QUOTED}|\\.|[^"();\\\s]+|\s+|.')
# Only these forms count. A header that parsers could read in two ways may have been judged by its other address.
_FROM = re.compile(
    rf'(?P<name>(?:{_QUOTED}|[^"<>])*)<(?P<in_brackets>{ADDRESS})>(?:\s*\([^()@]*\))?'
    rf"|(?P<bare>{ADDRESS})(?:\s*\((?P<comment>[^()@]*)\))?",
    re.ASCII,
)
_HEADER_LINE = re.compile(rb"(?:[!-9;-~]+:|[ \t])[^\r\0]*\r?")
_ONLY_ONCE = ("To", "Cc", "Subject", "Content-Type", "Content-Transfer-Encoding")
_AUTOMATIC = ("List-Id", "List-Post", "List-Unsubscribe", "X-Autoreply", "X-Autorespond", "X-Failed-Recipients")
_ROBOTS = re.compile(r"(mailer-daemon|postmaster|no[-_.]?reply|do[-_.]?not[-_.]?reply)[@+]")


class Ignored(Exception):
    """The mail starts no run and gets no reply. The text says why, for the log."""


class NotProven(Ignored):
    pass


@dataclass(frozen=True)
class Results:
    """An Authentication-Results header (RFC 8601)."""

    server: str
    """Empty in Microsoft's, which has no id."""
    vouches_for: frozenset[str]
    """The domains for which DMARC or DKIM passed."""


def sender_of(header: bytes, own_address: str, authserv_id: str) -> Author:
    """The proven writer of a mail, given its whole header. Raises `Ignored`."""
    mail = parse(header)
    author = claimed_author(mail)
    if author is None:
        raise Ignored("its From is not one plain address")
    if _without_tag(author.id) == own_address.lower() or author.id == own_address.lower():
        raise Ignored("it is from the bot's own address")
    if sign := _sign_of_a_machine(mail, author.id):
        raise Ignored(f"it is automatic, by its {sign}")
    if flaw := _ambiguity(header, mail):
        raise NotProven(f"{flaw}, so the server may have judged another mail than Baton would read")
    if not authserv_id:
        raise NotProven("authservId is not set, so nobody gets in; `baton doctor` looks for its value")
    if (results := believed(mail, authserv_id)) is None:
        raise NotProven(f"it has no Authentication-Results of {authserv_id}")
    if (domain := author.id.partition("@")[2]) not in results.vouches_for and _ITS_FROM not in results.vouches_for:
        raise NotProven(f"neither DMARC nor DKIM passed for {domain}")
    # A signature stays valid when whoever got the mail sends it on to the bot.
    named = [address.lower() for name in ("To", "Cc") for address in _addresses(mail.get(name, ""))]
    if own_address.lower() not in (*named, *map(_without_tag, named)):
        raise NotProven(f"{own_address} is not in its To or Cc")
    return author


def _ambiguity(header: bytes, mail: Message) -> str | None:
    """What could hide a signed line from Python's parser, or put an unsigned one in its place."""
    if len(header) >= MAX_HEADER_BYTES:
        return "its header is too long to read"
    if not all(map(_HEADER_LINE.fullmatch, header.rstrip(b"\r\n").split(b"\n"))):
        return "its header has a malformed line"
    return next((f"it has {name} twice" for name in _ONLY_ONCE if len(set(mail.get_all(name, []))) > 1), None)


def _addresses(header: str) -> list[str]:
    """The mailboxes of a list, without their names: whoever is replied to chooses theirs, and it may be an address."""
    without_names = re.sub(rf"{_QUOTED}|\([^()]*\)", "", header[:_MAX_LIST_CHARS])
    mailboxes = (each.rpartition("<")[2].strip("> \t") for each in re.split(r"[,;:]", without_names))
    return [each for each in mailboxes if re.fullmatch(ADDRESS, each, re.ASCII)]


def claimed_author(mail: Message) -> Author | None:
    headers = mail.get_all("From", [])
    if len(headers) != 1 or not (match := _FROM.fullmatch(headers[0][:1000])) or len(headers[0]) > 1000:
        return None
    address, name = (match["in_brackets"] or match["bare"]).lower(), match["name"] or match["comment"] or ""
    if "=?" in address or "@" in re.sub(_QUOTED, "", name).lower().replace(address, ""):
        return None
    name = re.sub(_QUOTED, lambda quoted: re.sub(r"\\(.)", r"\1", quoted[0][1:-1]), name)
    return Author(address, words(name) or address)


def all_results(mail: Message) -> list[Results]:
    """Topmost first."""
    return [_results(header) for header in mail.get_all("Authentication-Results", [])]


def believed(mail: Message, authserv_id: str) -> Results | None:
    """The receiving server's own results. It puts them above any that the sender wrote."""
    return next((each for each in all_results(mail) if authserv_id.lower() in (ANY_SERVER, each.server)), None)


def _results(header: str) -> Results:
    clauses, is_whole = _clauses(header.lower())
    first = next(iter(clauses[0]), "")
    domains = set()
    for method, *properties in filter(None, clauses if is_whole else ()):
        said = dict(each.partition("=")[::2] for each in reversed(properties))
        if re.fullmatch(r"dmarc(/1)?=pass", method):
            domains.add(said.get("header.from", _ITS_FROM))
        elif re.fullmatch(r"dkim(/1)?=pass", method):
            domains.add(said.get("header.d") or said.get("header.i", ""))
    server = "" if "=" in first else first.strip('"')
    return Results(server, frozenset(each.strip('"').rpartition("@")[2] for each in domains))


def _clauses(header: str) -> tuple[list[list[str]], bool]:
    """The words between the semicolons, without comments, and whether all quotes and brackets were paired.

    Comments and quoted strings repeat what the sender chose, such as the envelope's address.
    """
    clauses: list[list[str]] = [[]]
    depth, is_whole, is_apart = 0, True, True
    for token in _TOKEN.findall(header[:10_000]):
        depth += (token == "(") - (token == ")")
        is_whole &= depth >= 0 and token != '"'
        if depth or token == ")" or token.isspace():
            is_apart = True
        elif token == ";":
            clauses.append([])
        elif clauses[-1] and (not is_apart or token.startswith("=") or re.fullmatch(r"[^=]+=", clauses[-1][-1])):
            clauses[-1][-1] += token
            is_apart = False
        else:
            clauses[-1].append(token)
            is_apart = False
    return clauses, is_whole and not depth and len(header) <= 10_000


def _sign_of_a_machine(mail: Message, address: str) -> str | None:
    signs = {
        "Auto-Submitted": not re.match(r"no\b", mail.get("Auto-Submitted", "no").lower()),
        "Precedence": mail.get("Precedence", "").lower() in ("bulk", "list", "junk", "auto_reply"),
        "Return-Path": mail.get("Return-Path", "").replace(" ", "") == "<>",
        "Content-Type": mail.get_content_type() == "multipart/report",
        "From": bool(_ROBOTS.match(address)),
        **{name: name in mail for name in _AUTOMATIC},
    }
    return next((name for name, is_there in signs.items() if is_there), None)


def _without_tag(address: str) -> str:
    return re.sub(r"\+[^@]*@", "@", address)
