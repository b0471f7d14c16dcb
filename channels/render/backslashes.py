"""Keeps the backslashes of paths and regular expressions, which CommonMark takes for escapes."""

import re

from markdown_it.rules_inline import StateInline

_NAME = r"[^\\\s`]"
_FOLDER = r"(?:[^\\\n`*:<>|\"]{0,60}[^\\\s`:<>|\"]\\)"  # may have spaces in it
_LITERAL = re.compile(
    rf"""(?:\b[A-Za-z]:|%\w{{1,40}}%|\$[\w:]{{1,40}}|\bHK[A-Z_]{{2,20}}|(?<![\w.\\])(?:\.\.?|~))\\(?!\\){_FOLDER}*
    |(?<![\w\\:])\\\\(?:[\w$-]|[.?]\\){_FOLDER}*          # \\server\share
    |(?<=\w)\\(?=\.[^\W\d])                               # me\.config, example\.com
    |(?<=\w)\\(?={_NAME}{{1,60}}\\[^\W_])                 # site\_build\html
    |(?<!\\)\\[^\W_](?:{_NAME}*\\)*                       # a backslash that escapes nothing shows that none does
    |¯\\
    """,
    re.VERBOSE,
)


def literal_backslash(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] != "\\":
        return False
    found: dict[str, set[int]] = state.env.setdefault("literal_backslashes", {})
    if state.src not in found:
        found[state.src] = {at for match in _LITERAL.finditer(state.src) for at in range(*match.span())}
    if state.pos not in found[state.src]:
        return False
    if not silent:
        state.push("text", "", 0).content = "\\"
    state.pos += 1
    return True
