"""Finds LaTeX formulas, and writes the simple ones in Unicode. Any other stays exactly as it was written.

pylatexenc supplies the symbols. Its own conversion drops what it doesn't know, and writes `\\frac{a+b}{c}` as `a+b/c`.
"""

import re
from collections import deque
from functools import cache
from typing import Any
from unicodedata import normalize

from markdown_it.rules_inline import StateInline

_FORMULA = re.compile(
    r"\$\$(?P<display>[^$`]{1,1000})\$\$|\\\[(?P<brackets>[^`]{1,1000}?)\\\]"
    r"|\$(?P<dollars>(?:\\\$|[^$`\n]){1,300})\$|\\\((?P<parentheses>[^`]{1,300}?)\\\)"
)
_COMMAND = re.compile(r"\\[A-Za-z]{2}|\\%|\w[_^]\{|\d\{,\}")
_PROSE = re.compile(r"[^\W\d_]{3}|\\[-.*#+=~()\[\]<>&:`]|[^\x00-\x7f]")
_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|\s+|.", re.DOTALL)
_ATOM = re.compile(r"√?(?:[\d.]+|[^\W\d_])[⁰¹²³⁴-⁹ⁿ₀-₉]*|\([^()]*\)")

_SCRIPTS = {
    "^": dict(zip("0123456789+-=()nikxT∘′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿⁱᵏˣᵀ°′", strict=True)),
    "_": dict(zip("0123456789+-=()nijkmtx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₙᵢⱼₖₘₜₓ", strict=True)),
}
_SYMBOLS = (  # those that pylatexenc lacks
    {"implies": "⇒", "iff": "⇔", "gets": "←", "ne": "≠", "lt": "<", "gt": ">", "checkmark": "✓", "|": "‖"}
    | {"neg": "¬", "land": "∧", "lor": "∨", "bmod": "mod", "degree": "°", "%": "%", "quad": " ", "qquad": " "}
    | dict.fromkeys(["left", "right", "big", "Big", "displaystyle", "limits", "!"], "")
)
_FONTS = {"text", "textrm", "textbf", "textit", "mathrm", "mathbf", "mathit", "operatorname", "boxed"}
_ON_ONE_LETTER = {"mathbb", "mathcal", "vec", "hat", "bar", "dot", "tilde"}


class _NotSimple(Exception):
    pass


def formula(state: StateInline, silent: bool) -> bool:
    match = _FORMULA.match(state.src, state.pos, state.posMax)
    if not match or not _is_formula(match):
        return False
    if not silent:
        try:
            text = " ".join(_sequence(deque(_TOKEN.findall(match[match.lastgroup or 0] + "}")), whole=True).split())
        except (_NotSimple, IndexError, RecursionError):
            text = ""
        state.push("text", "", 0).content = text or match[0]
    state.pos = match.end()
    return True


def _is_formula(match: re.Match[str]) -> bool:
    """Tell a formula from prices, shell variables and escaped brackets."""
    body = match[match.lastgroup or 0]
    after = match.string[match.end() : match.end() + 1]
    if match.lastgroup == "dollars" and after.isdigit() and not re.fullmatch(r"\\[A-Za-z]+", body):
        return False  # the next price
    if _COMMAND.search(body):
        return True
    if _PROSE.search(body) or not re.search(r"[^\W_]", body):
        return False
    if match.lastgroup == "parentheses":
        return True
    if match.lastgroup != "dollars":
        return bool(re.search(r"[=^_+]", body))
    if body[0] in "^_":  # m$^2$, H$_2$O
        return body == body.strip()
    beside = match.string[match.start() - 1 : match.start()] + after
    if body != body.strip() or re.search(r"[A-Za-z0-9_{(]", beside.removeprefix("(")):
        return False
    return not re.match(r"[\d.,]+ +[A-Za-z]", body) and bool(re.search(r"[=^]|(?:\b|\d)[A-Za-z](?:\b|_)", body))


def _sequence(tokens: deque[str], *, whole: bool = False) -> str:
    """Convert up to the closing brace."""
    written = ""
    while (token := tokens[0]) != "}":
        text = _item(tokens)
        beside_more = re.search(r"[\w)/]$", written) or re.match(r"[\w(^_]|\\(?!right)", tokens[0])
        if token.endswith("frac") and (beside_more or _next(tokens).isalnum() or _next(tokens) in "/("):
            text = f"({text})"  # or 2½ would read 21/2
        elif token[0] == "\\" and text.isalpha() and token[1:] not in _FONTS:
            if text == token[1:] and re.match(r"\\[a-z]|\w", tokens[0]):  # \sin\theta
                text += " "
            elif len(text) == 1 and tokens[0].isspace() and tokens[1].isalpha():  # \Delta x
                tokens.popleft()
        written += text
    tokens.popleft()
    if whole and tokens:
        raise _NotSimple
    return written


def _item(tokens: deque[str]) -> str:
    token = tokens.popleft()
    if token == "{":
        return _sequence(tokens)
    if token in _SCRIPTS:
        script, small = _argument(tokens), _SCRIPTS[token]
        if all(character in small for character in script):
            return "".join(small[character] for character in script)
        return token + (script if len(script) == 1 and not tokens[0].isalnum() else f"({script})")
    if token in ("&", "}", "\\\\"):
        raise _NotSimple
    return _command(token[1:], tokens) if token[0] == "\\" else token.replace("~", " ")


def _command(name: str, tokens: deque[str]) -> str:
    if name in ("frac", "dfrac", "tfrac"):
        return f"{_grouped(_argument(tokens))}/{_grouped(_argument(tokens))}"
    if name == "sqrt" and _next(tokens) != "[":
        root = _argument(tokens)
        return f"√({root})" if tokens[0].isalnum() else "√" + _grouped(root)
    if name in _FONTS and _next(tokens) == "{":
        return _argument(tokens, strip=False)
    if name in _ON_ONE_LETTER and (letter := _argument(tokens)).isalpha() and len(letter) == 1:
        return normalize("NFC", _converter().latex_to_text(f"\\{name}{{{letter}}}"))
    if name in ("left", "right") and tokens[0] == ".":  # no bracket
        tokens.popleft()
    if name in _SYMBOLS:
        return _SYMBOLS[name]
    symbol = getattr(_converter().latex_context.get_macro_spec(name), "simplify_repl", None)
    if isinstance(symbol, str) and name != "not" and (len(symbol) == 1 or symbol == name):
        return symbol
    raise _NotSimple


def _argument(tokens: deque[str], *, strip: bool = True) -> str:
    if tokens[0].isspace():
        tokens.popleft()
    text = _item(tokens)
    return text.strip() if strip else text


def _next(tokens: deque[str]) -> str:
    return tokens[1] if tokens[0].isspace() else tokens[0]


def _grouped(text: str) -> str:
    return text if _ATOM.fullmatch(text) else f"({text})"


@cache
def _converter() -> Any:
    from pylatexenc.latex2text import LatexNodes2Text

    return LatexNodes2Text()
