"""Decides which stars, underscores and tildes are emphasis.

CommonMark takes the stars out of `2*3*4` and leaves them in `**注意：**明天`. When in doubt these rules show a
mark, because a stray star is only ugly, and a missing one changes the meaning.
"""

import re
from unicodedata import east_asian_width

from markdown_it.rules_inline import StateInline, emphasis, strikethrough

_WIDE = r"\u1100-\u11ff\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_LETTER = rf"[^\W\d_{_WIDE}]"
# Only these words before it tell `这是*重点*内容` from the product `单价*数量*折扣`.
_LEADS_IN = "是的了很最不要请請在把和与與或为為有はがをにのでとも"
_AFTER_FACTOR = rf"(?<=[^\W_{_LEADS_IN}]|\uff09)"
_AFTER_OPERAND = rf"(?<={_LETTER}|[\d)\]}}%!'°])"
_OPERAND = rf"(?:{_LETTER}|[\d(\[{{$√]|[-.]\d)"

# Each is matched at the first mark of a run.
_TEXT = re.compile(
    rf"""\*{{4,}}|_{{4,}}                                 # a masked number, a blank to fill in
    |(?<![^\W_])__[A-Za-z0-9]\w{{0,80}}?(?<=[A-Za-z0-9])__(?!_)   # __init__
    |{_AFTER_OPERAND}\*(?={_OPERAND})                     # 2*3, (a+b)*c
    |(?<=\|)\*(?=\|)|(?<=`)\*(?=`)                        # |x|*|y|, `a`*`b`
    |(?<=\d)\*(?=[^\W_])|(?<=[^\W_])\*(?=\d)              # 3米*4米
    |(?<=[^\W_])\*[^\W_]\*(?=[^\W_])                      # 长*宽*高
    |(?:{_AFTER_FACTOR}\*[^\W_]{{1,12}}){{2,}}            # 单价*数量*折扣
    |(?<={_LETTER}|[\d)\]])\*\*(?=-?\d|\((?!\w\w\w))      # x**2
    |(?<=[/\\])\*+(?=[/\\]|\.\w)|(?<=[_(\[])\*(?=[.)\]])  # src/**/*.py, test_*.py, COUNT(*)
    |(?<=/)(?<![*_]/)\*(?!\*)                             # dist/*, /* note */
    |(?<=-)_(?=-)|(?<=\^)_(?=\^)|(?<=>)_(?=<)             # -_-, ^_^
    |(?<=")\*+(?="(?!\w))|(?<=')\*+(?='(?!\w))            # "*"
    """,
    re.VERBOSE,
)
_OPENS_NOTHING = re.compile(
    rf"""(?<=[/\\])(?<![*_]/)[*_]|(?<=\.)(?:\*(?!\*)|_)   # src/*test*, a.*b, but not *yes*/*no*
    |\*(?:[/_-]|\.(?!\.))|[*_]+[,;:)\]]                   # *.py, */5
    |\*\*/(?:\*|[^*\n]{{0,200}}/\*\*)                     # **/*.py, **/build/**, but not **/help**
    |_\w{{1,80}}_\.\w                                     # _draft_.txt
    |(?<={_LETTER}|[\d)\]])\*+(?={_OPERAND})              # a**b, f***ing
    |{_AFTER_FACTOR}\*(?=[^\W_]|[(\uff08])                # 单价*(1-折扣)*数量
    """,
    re.VERBOSE,
)
_BOLD_LETTERS = re.compile(rf"(?<={_LETTER}{{2}})\*\*{_LETTER}{{1,40}}\*\*(?![\d*])")  # Hyper**T**ext
_ENDS_LABEL = re.compile(r"(?<=\w:)\*\*")  # **Note:**text


def marks(state: StateInline, silent: bool) -> bool:
    """markdown-it's rules for emphasis and strikethrough, with our own view of what a run may open and close."""
    source, start = state.src, state.pos
    if silent or source[start] not in "*_~":
        return False
    if text := _TEXT.match(source, start, state.posMax):
        state.push("text", "", 0).content = text[0]
        state.pos = text.end()
        return True
    known = len(state.delimiters)
    if not (strikethrough.tokenize(state, silent) or emphasis.tokenize(state, silent)):
        return False
    before, after = source[start - 1 : start] or " ", source[state.pos : state.pos + 1] or " "
    # These scripts put no spaces around a phrase, so punctuation beside a mark says nothing.
    unspaced = source[start] != "_" and any(east_asian_width(side) in "WFH" for side in (before, after))
    may_open = not _OPENS_NOTHING.match(source, start) or bool(_BOLD_LETTERS.match(source, start))
    ends_label = bool(_ENDS_LABEL.match(source, start))
    for delimiter in state.delimiters[known:]:
        delimiter.open = may_open and (not after.isspace() if unspaced else delimiter.open)
        delimiter.close = not before.isspace() if unspaced else delimiter.close or ends_label
    return True
