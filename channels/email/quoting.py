"""Tells what a mail's sender wrote from the history that it quotes, the mail that it forwards, and its signature.

No standard marks these, so they are known by their shape. What is in doubt is kept.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Literal

_MAX_SIGNATURE_LINES = 15
_MAX_CONTEXT_CHARS = 300
_QUOTED = re.compile(r" ?>")
_RULE = re.compile(r"\s*(?:[-_]{5,}|-{2,}[^-]{5,60}-{2,})\s*")
_FORWARD = re.compile(
    r"(?i)(?:-{2,}.{0,30}(?:forwarded|weitergeleitet|transféré|reenviado|inoltrato|encaminhad|doorgestuurd|vidarebeford"
    r"|videresend|перес[лы]|转发|轉寄|転送|전달).{0,30}-{2,}|(?:begin forwarded message|anfang der weitergeleiteten"
    r" nachricht|début du message réexpédié|inicio del mensaje reenviado|inizio messaggio inoltrato) ?:)"
)
_FIELD = re.compile(r"\*?[^\W\d][\w .-]{0,19}[:：]")
_FROM = re.compile(
    r"(?i)\*?(?:from|von|de|da|van|fra|från|od|от|lähettäjä|发件人|寄件者|差出人|보낸 ?사람) ?[:：]\*?\s*(.+)"
)
_SUBJECT = re.compile(r"(?i)\*?(?:subject|betreff|objet|asunto|oggetto|assunto|onderwerp|ämne|emne|тема|主题|件名)")
_ORIGINAL = re.compile(
    r"(?i)-{3,} ?(?:original[ -]?(?:message|nachricht)|ursprüngliche nachricht|message d'origine|mensaje original"
    r"|messaggio originale|mensagem original|oorspronkelijk bericht) ?-{3,}"
)
_WROTE = re.compile(
    r"(?i)(?:wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|geschreven|skrev|pisze|写道)\s?[:：-]"
)
_ENDS_ATTRIBUTION = re.compile(r"(?:[:：]|wrote -{3,})$")
_DATE = re.compile(r"\d[:.]\d\d|\b(?:19|20)\d\d")
_SENT_FROM = re.compile(
    r"(?i)(?:sent (?:from|with)|get|von meinem|envoyé de|enviado desde|inviato da) (?:my |mon |mi )?"
    r"(?:iphone|ipad|android|galaxy|samsung|outlook|yahoo mail|proton mail|mail for windows)"
    r"(?: for \w+| gesendet| secure email| device| phone)?\.?\s*(?:<\S+>)?"
)


@dataclass(frozen=True)
class Split:
    own: str
    history: str = ""
    forwarded: str = ""
    forwarded_from: str = ""


@dataclass(frozen=True)
class _Boundary:
    """The lines with which a client starts another mail."""

    kind: Literal["forward", "header", "attribution"]
    start: int
    end: int


def split(text: str, bot: str, *, is_reply: bool, is_forward: bool, answers_bot: bool = False) -> Split:
    lines = text.replace("\ufeff", "").replace("\xa0", " ").split("\n")
    boundaries = list(_boundaries(lines, bot))
    history: list[str] = []
    answers: list[str] = []
    if is_reply and not is_forward:
        earlier = list(takewhile(lambda each: each.kind != "forward", boundaries))
        # Another mail above the bot's was pasted in.
        bots = [each for each in earlier if answers_bot and bot in " ".join(lines[each.start : each.end]).lower()]
        if first := next(iter(bots or earlier), None):
            lines, history = lines[: first.start], lines[first.end :]
            answers = _answers(history) if _starts_quoted(history) else []
            boundaries = [each for each in boundaries if each.start < first.start]
        elif not boundaries:
            lines, history = _without_last_quote(_unsigned(lines))
    forwarded: list[str] = []
    if passed := next((each for each in boundaries if is_forward or each.kind != "attribution"), None):
        lines, forwarded = lines[: passed.start], lines[passed.end if passed.kind == "forward" else passed.start :]
    origin = next((match[1] for line in forwarded[:8] if (match := _FROM.match(line.lstrip("> ")))), "")
    own = _joined([*_unsigned(lines), "", *answers])
    return Split(own, _joined(_unquoted(history)), _joined(_unquoted(forwarded)), origin)


def _boundaries(lines: list[str], bot: str) -> Iterator[_Boundary]:
    for index, whole in enumerate(lines):
        line = whole.lstrip("> ").rstrip()
        if not line or (len(line) > 400 and not _ORIGINAL.match(line)):
            continue
        opens_quote = not (index and _QUOTED.match(lines[index - 1]) and lines[index - 1].strip("> "))
        if _QUOTED.match(whole) and not opens_quote:  # Apple Mail quotes its own introduction
            continue
        if _FORWARD.fullmatch(line):
            yield _Boundary("forward", index, index + 1)
        elif _ORIGINAL.match(line) and not _ENDS_ATTRIBUTION.search("".join(lines[index + 1 : index + 2]).rstrip()):
            yield _Boundary("header", index, index + 1)
        elif (start := _header_start(lines, index, bot)) is not None:
            yield _Boundary("header", _with_rule(lines, start), index + 1)
        elif _ENDS_ATTRIBUTION.search(line) and (start := _attribution_start(lines, index, bot)) is not None:
            yield _Boundary("attribution", _with_rule(lines, start), index + 1)


def _with_rule(lines: list[str], start: int) -> int:
    above = next((at for at in range(start - 1, max(start - 4, -1), -1) if lines[at].strip()), start)
    return above if _RULE.fullmatch(lines[above]) else start


def _header_start(lines: list[str], index: int, bot: str) -> int | None:
    """Where a header starts, if this is its From. In an unknown language, that is a first field which names the bot."""
    line, above = lines[index].lstrip("> "), lines[index - 1].lstrip("> ") if index else ""
    follows_field = bool(_FIELD.match(above))
    if not (_FROM.match(line) or (_FIELD.match(line) and bot in line.lower() and not follows_field)):
        return None
    starts = (index, index - 1) if follows_field else (index,)  # GMX puts the date first
    return next((start for start in starts if _is_header(lines[start : index + 8])), None)


def _is_header(lines: list[str]) -> bool:
    """Whether these are a mail's From, Date and so on, and not, say, those of a journey."""
    fields = [line for line in lines if _FIELD.match(line.lstrip("> "))]
    is_mail = any("@" in line or _SUBJECT.match(line.lstrip("> ")) for line in fields)
    return len(fields) >= 3 and is_mail and any(map(_DATE.search, fields))


def _attribution_start(lines: list[str], index: int, bot: str) -> int | None:
    """Where "On <date>, <somebody> wrote:" starts, in any language, if it ends in this line. It may be wrapped."""
    above = lines[index - 1] if index else ""
    is_wrapped = not _DATE.search(lines[index]) and len(above) > 40 and _DATE.search(above)
    start = index - 1 if is_wrapped and not _QUOTED.match(above) else index
    text = " ".join(lines[start : index + 1])
    is_dated, says_wrote = bool(_DATE.search(text)), bool(_WROTE.search(text))
    if _starts_quoted(lines[index + 1 : index + 5]):
        is_named = "@" in text or "schrieb" in text
        return start if (is_dated and (is_named or says_wrote)) or (is_named and says_wrote) else None
    return start if is_dated and bot in text.lower() and (says_wrote or f"<{bot}>" in text.lower()) else None


def _starts_quoted(lines: list[str]) -> bool:
    return bool(_QUOTED.match(next(filter(str.strip, lines), "")))


def _answers(lines: list[str]) -> list[str]:
    """What was written below or between quotes. Where there are several, each answer keeps the end of its question."""
    runs: list[tuple[bool, list[str]]] = []
    for is_quote, run in groupby(_unsigned(lines), lambda line: bool(_QUOTED.match(line))):
        if any(map(str.strip, group := list(run))):
            if runs and runs[-1][0] == is_quote:
                runs[-1][1].extend(group)
            else:
                runs.append((is_quote, group))
    is_interleaved = sum(is_quote for is_quote, _ in runs) > 1
    kept: list[str] = []
    for index, (is_quote, group) in enumerate(runs):
        if not is_quote:
            kept += ["", *_context(runs[index - 1][1]) * (is_interleaved and index > 0), _joined(group)]
    return kept


def _context(quote: list[str]) -> list[str]:
    last_paragraph = _joined([line.lstrip("> ") for line in quote]).rpartition("\n\n")[2]
    text = " ".join(last_paragraph.split("\n")[-3:])
    return ["> " + (text if len(text) <= _MAX_CONTEXT_CHARS else "…" + text[-_MAX_CONTEXT_CHARS:])]


def _without_last_quote(lines: list[str]) -> tuple[list[str], list[str]]:
    """Take a closing quote for history, unless the sender introduces it or it is a Python prompt."""
    count = sum(1 for _ in takewhile(lambda line: _QUOTED.match(line) or not line.strip(), reversed(lines)))
    own, quote = lines[: len(lines) - count], lines[len(lines) - count :]
    last = "".join(own[-1:]).rstrip()
    is_introduced = last.endswith((":", "：")) and not ("@" in last or _DATE.search(last) or _WROTE.search(last))
    return (lines, []) if is_introduced or _joined(quote).startswith(">>> ") else (own, quote)


def _unsigned(lines: list[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    for index in filled[-_MAX_SIGNATURE_LINES:]:
        if lines[index] == "-- " or (index == filled[-1] and _SENT_FROM.fullmatch(lines[index].strip())):
            return lines[:index]
    return lines


def _unquoted(lines: list[str]) -> list[str]:
    return [re.sub(r"^ ?> ?", "", line) for line in lines] if _starts_quoted(lines) else lines


def _joined(lines: list[str]) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip("\n")
