"""Removes `//` and `/* */` comments from a JSON config, so that it can be read as YAML."""

import re

_STARTS_AS_JSON = re.compile(r"\s*(\{|//|/\*)")
_MAY_HAVE_COMMENT = re.compile(r"(?<![a-z]:)//|/\*")
_PUNCTUATION = frozenset("{}[],:")


def without_comments(text: str) -> str:
    """Return the text with its comments blanked, and every line where it was.

    YAML in braces starts like JSON, so slashes that go on from an unquoted word, as in a URL, are no comment.
    """
    if not (_STARTS_AS_JSON.match(text) and _MAY_HAVE_COMMENT.search(text)):
        return text
    from pygments.lexers.javascript import JavascriptLexer  # unlike JSON's lexer, it knows single quotes
    from pygments.token import Comment, Keyword, Number, String

    kept, in_unquoted = list(text), False
    for start, kind, token in JavascriptLexer().get_tokens_unprocessed(text + "\n"):
        if kind in Comment and _MAY_HAVE_COMMENT.match(text, start) and not in_unquoted:
            kept[start : start + len(token)] = re.sub(r"[^\n]", " ", token)
        elif token.strip() or "\n" in token:
            is_json = kind in (String.Double, String.Single, Keyword.Constant) or kind in Number
            in_unquoted = not (is_json or token in _PUNCTUATION or token.isspace())
    return "".join(kept)
