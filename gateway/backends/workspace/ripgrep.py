"""Asks ripgrep which files a search need not open.

It only rules files out. What a model sees is still opened through the path policy, decoded, redacted and matched by
Baton, so a search gives the same lines with ripgrep as without.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

PATH = f"{sysconfig.get_path('scripts')}:/usr/bin:/usr/local/bin:/opt/homebrew/bin:/run/current-system/sw/bin"
"""Where `rg` is looked for. The user's own PATH may lead into a workspace, where a tool could put a program."""
_ARGUMENT_BYTES = 100_000
_OPTIONS = (
    *("--files-without-match", "--null", "--no-config", "--no-ignore", "--hidden", "--encoding=none"),
    *("--max-depth=1", "--max-filesize=16M", "--no-mmap", "--iglob=!.env*", "--file=-"),
)
_ESCAPE = r"\\[dDwWsSt]|\\[ -/:-@\[-`{-~]"
_CLASS = rf"\[\^?(?:{_ESCAPE}|(?!--|&&|~~|\|\|)[^\[\]\\])+\]"
_TOKEN = re.compile(
    rf"""(?P<set>\\[dDwWsS]|\.|{_CLASS})
    |(?P<position>[\^$]|\\[bBAZ]|\(\?<?[=!](?:\\.|\[[^\[\]\\]+\]|[^()\[\\])*\))
    |(?P<operator>\(\?:|\((?![?*])|[)|*+?]|\{{\d+(?:,\d*)?\}}|\\t)
    |\\(?P<escaped>[ -/:-@\[-`{{-~])
    |(?P<literal>[^\\(\[{{]|\{{(?![\w,\s]*[}}<=+:]))""",
    re.VERBOSE,
)
_ANY_ENCODING = r"(?-u:[\x80-\xFF][\x30-\xFF]{0,3})"
"""A character beyond ASCII, in UTF-8 or an older encoding."""
_NOT_UTF8 = (
    r"(?-u:[\xC0\xC1\xF5-\xFF]|(?:^|[\x00-\x09\x0B-\x7F])[\x80-\xBF]|[\xC2-\xF4](?:[^\x80-\xBF]|$)"
    r"|[\xC2-\xDF][\x80-\xBF]{2}|[\xE0-\xEF][\x80-\xBF]{3}|[\xE0-\xF4][\x80-\xBF](?:[^\x80-\xBF]|$))"
)


def _loosened(pattern: str) -> str | None:
    """Translate a pattern to one for ripgrep that matches at least the same lines. None if its syntax is rare.

    Anchors and look-arounds are dropped, so line ends, byte order marks and ripgrep's build make no difference.
    """
    parts: list[str] = []
    while pattern:
        if not (token := _TOKEN.match(pattern)):
            return None
        pattern, kind = pattern[token.end() :], token.lastgroup
        if kind == "position" and pattern.startswith(tuple("*+?{")):
            return None
        if kind == "set":
            members = re.sub(r"\\(.)", lambda pair: pair[0] if pair[1].isalpha() else _literal(pair[1]), token[0])
            parts.append(f"(?:{members}|{_ANY_ENCODING})")
        elif kind in ("literal", "escaped"):
            parts.append(_literal(token[kind]))
        elif kind == "operator":
            parts.append(token[0])
    return "".join(parts)


def _literal(text: str) -> str:
    return "".join(each if each.isalnum() or not each.isascii() else f"\\x{ord(each):02x}" for each in text)


def without_match(
    folders: Sequence[str], pattern: str, ignore_case: bool, secrets: Iterable[str], check_time: Callable[[], None]
) -> set[str]:
    """Return the paths of the files right in these folders that are sure not to match. Empty if ripgrep can't say."""
    text = _loosened(pattern.removeprefix("(?i)"))
    if not text or not (program := shutil.which("rg", path=PATH)):
        return set()
    if ignore_case or pattern.startswith("(?i)"):
        # Python takes two Turkish letters for an i.
        text = f"(?i:{text})" + ("|İ|ı" if re.search("[iIİı[]", pattern.removeprefix("(?i)")) else "")
    # Where Baton sees other text than the bytes say, the file must stay: one with a secret or in an older encoding.
    # UTF-16 needs no pattern, as ripgrep takes it for binary and does not list it.
    patterns = [text, *(_literal(secret) for secret in secrets if "\n" not in secret)]
    patterns += [] if pattern.isascii() else [_NOT_UTF8]
    given, found = "\n".join(patterns).encode(errors="replace"), set[str]()
    step = max(1, _ARGUMENT_BYTES // max((len(os.fsencode(folder)) + 10 for folder in folders), default=1))
    with suppress(FileNotFoundError, PermissionError):  # the program
        for start in range(0, len(folders), step):
            output = _run([program, *_OPTIONS, "--", *folders[start : start + step]], given, check_time)
            found.update(os.fsdecode(output).split("\0")[:-1])
    return found


def _run(command: list[str], given: bytes | None, check_time: Callable[[], None]) -> bytes:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env={}) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.communicate(given, timeout=0.2)[0]
                given = None
                check_time()
        finally:
            process.kill()
