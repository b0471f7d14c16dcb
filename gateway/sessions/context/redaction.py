"""Redacts secrets and personal details in text that will leave the gateway.

To stay linear, each pattern starts only at the edge of a run of characters, and either consumes the run or looks a
bounded distance ahead.
"""

from collections.abc import Callable, Iterator

import regex as re  # before 3.11.5, Python's own gets possessive repeats wrong

from gateway.config import platforms

Span = tuple[int, int, str]
Finder = Callable[[str], Iterator[Span]]

# A replacement can uncover what was glued to it, so the rules run until nothing changes.
_MAX_PASSES = 5


def scrub(text: str) -> str:
    """Replace each secret or personal detail with `[redacted <kind>]`."""
    for _ in range(_MAX_PASSES):
        before = text
        for find in _FINDERS:
            text = _replace(text, find(text))
        if text == before:
            break
    return text


def _replace(text: str, spans: Iterator[Span]) -> str:
    pieces, done = [], 0
    for start, end, kind in spans:
        if start >= done:
            pieces += [text[done:start], f"[redacted {kind}]"]
            done = end
    return "".join([*pieces, text[done:]])


def _compile(pattern: str) -> re.Pattern[str]:
    # ASCII, because Chinese and Japanese put no space before a secret.
    return re.compile(pattern, re.ASCII | re.VERBOSE)


def _rule(kind: str, pattern: str, accept: Callable[[re.Match[str]], object] = bool) -> Finder:
    """Build a finder for the pattern's group `it`, or else for the whole match."""
    compiled = _compile(pattern)
    group = compiled.groupindex.get("it", 0)
    return lambda text: ((*match.span(group), kind) for match in compiled.finditer(text) if accept(match))


# What a value looks like

_PLACEHOLDER = _compile(r"""
    \$[{(] | \$[A-Z_][A-Z0-9_]*$ | \$[a-z_]+$ | \$env: | \{\{ | \{[\w.]*\}?$ | <[\w -]+>?$ | %\w+%$ | %s$
  | \[redacted | \[secret\b | \W*$ | [\w-]{0,12}(?:\.\.\.|…)$
  | (?i: (?:[a-z]+[-_])*x{3,}$ | your[-_] | (?:none|null|nil|true|false|redacted|n/a)$ )
""")
_VARIABLE = _compile(r"[A-Z]+(?:_[A-Z]+)+$")
_CODE = _compile(r"""
    [A-Za-z_][A-Za-z_.]*[(\[](?:$|[A-Za-z_"')]) | [a-z]+[._][a-z_.]+\(
  | (?:self|this|os|process|env|config|settings|args|secrets)\.[\w.]+$
""")
_PATH_OR_URL = _compile(r"""
    [a-z]+:// | (?:~|\.\.?)/ | [A-Z]:\\ | /[a-z]+(?:/|$) | /Users/ | [\w./-]+\.(?:py|md|json|ya?ml|pem)\b
""")
_HASH_OR_UUID = _compile(r"(?:[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})$")
_DATE_OR_VERSION = _compile(r"\d{4}-\d\d-\d\d(?:T[\d:.+Z-]+)?$ | v?\d+\.\d+[\d.]*$ | \#\d+$ | \d\d?:\d\d$")
_PLAIN_WORD = _compile(r"[A-Za-z][a-z]*(?:[-'/][a-z]+)*$")
_PROSE_WORD = _compile(r"""(?ix)
    (?: [a-z-]{2,}ed|an?|the|not?|yes|in|on|at|of|to|for|from|by|as|is|it|its|if|see|ask|uses?|we|you|they|my|our
      | your|their|this|that|same|still|now|never|always|also|only|too|very|must|should|can|will|may|needs?|has|what
      | where|there|here|wrong|right|(?:in)?correct|(?:in)?valid|weak|strong|short|long|empty|blank|(?:un|re)?set
      | (?:un)?known|(?:un)?safe|(?:in)?secure|fine|ok|okay|good|bad|old|new|stale|gone|lost|kept|shown|given|hidden
      | forgotten|stolen|written|read|random|public|private|unique|necessary|temporary|plaintext|elsewhere|below|above
      | optional|missing|pending|tbd|todo
      | str|string|secretstr|bytes|bool|int|text|varchar|bcrypt|argon2(?:id)?|sha-?\d+|base64|oauth2?|utf-8
    )$""")
_PROSE_ENDING = _compile(r"[A-Za-z-]{2,}(?:ly|ing|ble|ive|ory|less|ous|ional|ent)$")


def _is_no_secret(value: str) -> bool:
    return any(pattern.match(value) for pattern in (_PLACEHOLDER, _CODE, _PATH_OR_URL, _DATE_OR_VERSION))


def _looks_random(value: str, min_length: int) -> bool:
    if len(value) < min_length or not re.fullmatch(r"[\w.+/=~%|!@#$^&*-]+", value):
        return False
    letters, digits = any(map(str.isalpha, value)), any(map(str.isdigit, value))
    case_changes = len(re.findall(r"[a-z][A-Z]", value))
    return (letters and digits) or case_changes * 5 >= len(value) or (len(value) >= 20 and value.isalnum())


# Values that are secret because of the name before them

_NAME = _compile(r"""
    (?<![\w-]) (?<!\[redacted[ ]) (?<!\[redacted[ ]API[ ]) (?<!\[redacted[ ]private[ ])
    (?=[\w-]*?(?i:pass|pw|secret|token|key|auth|credential)) (?P<name>[\w-]++)
    (?= (?P<lead>
        (?:\\?["'`*\]]){0,4}
        (?: [ \t]{0,20} (?P<sign>:=|=>|=(?!=)|:(?!:)|：) (?:\*\*(?=\s))? (?:[ ]?[|>]-?\r?\n)?
          | (?P<tag>>)
          | [ ]{1,20}\|
          | (?P<verb>(?:[ ](?:for|of|on|to)(?:[ ][^\s:=]{1,60}){1,3}?)?
                     (?:[ ](?:is|was|to)(?:[ ](?:now|still|(?:set|changed|reset)[ ]to))?:?|:)) (?=[ ])
          | (?=[ ])
        ) [ \t]{0,40}+
    ))""")
_VALUE = _compile(r"""
    (?P<quote>\\?["'`]|\*\*|“) (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n”]))++) (?:(?P=quote)|”)
  | (?:\\?["'`])? (?P<bare>(?:[^\s"'`<&,;\\]|[<&,;\\'](?![\w-]{1,40}=|/)(?=[\w!@#$%^*]))++)
""")
_PEEK_CHARS = 200  # characters of a value that decide whether it is one
_CLAUSE_END = _compile(r"""[.,;!)"'`*]*(?:[ \t]*(?:\r?\n|$|[|\#(])|[ ](?:and|but|for)\b) | [.,;!)}]""")
_WORDS = _compile(r"(?m)[a-z]{1,20}(?:[ ][a-z]{1,20}){1,9}(?=\r?$)")  # a passphrase without quotes
_NAME_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VARIANTS = {"prod", "production", "dev", "staging", "test", "live", "old", "new", "base", "value", "backup", "v"}
_SECRET_KEYS = ("api", "access", "secret", "private", "signing", "encryption", "master", "license", "account", "auth")
_OPEN_KEYS = ("session", "cache", "idempotency", "public", "primary", "foreign", "sort", "partition", "child", "parent")


def _kind_named(name: str, word_before: str) -> tuple[str, bool] | None:
    """Return the kind of secret that a name such as `api_key` announces, and whether that is certain."""
    words = [word.lower() for word in _NAME_WORDS.findall(name)]
    while words and words[-1] in _VARIANTS:
        words.pop()
    joined = "".join(words)
    if joined.endswith(("password", "passwd", "passphrase", "passcode")):
        return "password", True
    if words and words[-1] in ("pass", "pwd", "pw"):
        return "password", words != ["pass"]
    if joined.endswith(("token", "secret")):
        return "token" if joined.endswith("token") else "secret", True
    if joined.endswith("key"):
        stem = joined.removesuffix("key") or word_before.lower()
        return None if stem.endswith(_OPEN_KEYS) else ("API key", stem.endswith(_SECRET_KEYS))
    return ("credentials", False) if words and words[-1] in ("auth", "credential", "credentials") else None


def _is_secret(name: re.Match[str], kind: str, certain: bool, value: str, *, quoted: bool, ends_clause: bool) -> bool:
    passed_on = "_" in value and value == name["name"].lstrip("_")  # code such as api_key=api_key
    if passed_on or _is_no_secret(value):
        return False
    assigned = name["lead"] == "=" or name["tag"] or (quoted and name["sign"])
    labelled = name["sign"] or name["name"].startswith("--") or "|" in name["lead"]
    if _VARIABLE.match(value) and not (assigned and kind == "password"):
        return False
    if not certain:
        if kind == "password":
            return bool(assigned) and not value.isdigit()
        may_be_an_id = not name["name"].isupper() and (_HASH_OR_UUID.match(value) or re.search(r"[/.]", value))
        return _looks_random(value, 16) and not may_be_an_id
    if kind != "password":
        if value.isdigit():
            return len(value) >= 10
        if assigned or (labelled and ends_clause):
            return len(value) >= 6 and not _PROSE_WORD.match(value) and (bool(name["sign"]) or "|" not in name["lead"])
        return _looks_random(value, 8 if labelled or name["verb"] else 16)
    if assigned or (quoted and (labelled or name["verb"])):
        return True
    if _PROSE_WORD.match(value) or (_PROSE_ENDING.match(value) and not (labelled and ends_clause)):
        return False
    if _PLAIN_WORD.match(value):
        if name["verb"]:
            return ends_clause and not name["verb"].endswith(" to")
        return bool(name["sign"]) or name["name"].startswith("--")
    if value.isdigit():
        return len(value) >= 4 and bool(labelled or name["verb"])
    return bool(labelled or name["verb"]) or _looks_random(value, 6)


def _named_values(text: str) -> Iterator[Span]:
    done = 0
    for name in _NAME.finditer(text):
        if name.start() < done:
            continue
        named = _kind_named(name["name"], text[max(0, name.start() - 12) : name.start()].rstrip())
        at = name.end("lead")
        peek = named and _VALUE.match(text, at, at + _PEEK_CHARS)
        if not named or not peek:
            continue
        start, end = _value_span(peek, exact=name["lead"] == "=")
        ends_clause = bool(_CLAUSE_END.match(text, end, end + 20))
        if _is_secret(name, *named, text[start:end], quoted=bool(peek["quoted"]), ends_clause=ends_clause):
            start, done = _value_span(_VALUE.match(text, at) or peek, exact=name["lead"] == "=")
            if named[0] == "password" and name["sign"] and not peek["quoted"] and (more := _WORDS.match(text, start)):
                done = max(done, more.end())
            yield start, done, named[0]


def _value_span(value: re.Match[str], *, exact: bool) -> tuple[int, int]:
    if value["quoted"]:
        return value.span("quoted")
    # Closing punctuation belongs to the sentence, unless this is a line of an .env file.
    return value.start("bare"), value.start("bare") + len(value["bare"].rstrip(")]}" if exact else ".:)]}*"))


# Values that are secret by their shape

_KEY_EDGE = r"[ A-Z0-9]{0,30}PRIVATE[ ]KEY(?:[ ]BLOCK)?[ ]?-{4,5}"
_KEY_BREAK = r"""(?:[\s>"']|\\[rn]){1,40}+"""
_BASE64 = r"[A-Za-z0-9+/=]"
_PRIVATE_KEY = rf"""
    -{{4,5}}[ ]?BEGIN{_KEY_EDGE} (?:(?!-{{4,5}}[ ]?(?:BEGIN|END))(?s:.))*+ -{{4,5}}[ ]?END{_KEY_EDGE}
  | (?:-{{4,5}}[ ]?BEGIN{_KEY_EDGE} | Private-Lines:[ ]\d{{1,3}})
    (?:(?:{_KEY_BREAK})? (?:(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{{0,100}}|{_BASE64}{{16,}}+))++
    (?:(?:\r?\n|\\n){_BASE64}{{1,15}}+(?![ ]?[\w:]))?
"""
_PRIVATE_KEY_TAIL = rf"""
    (?<!{_BASE64}) (?:{_BASE64}{{40,}}+{_KEY_BREAK})++ (?:{_BASE64}++{_KEY_BREAK})? (?P<end>-{{4,5}}[ ]?END{_KEY_EDGE})?
"""
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=%3D)|(?<=%20))"  # also after an escaped line break, tab, = or space
_API_KEY = rf"""{_START}(?:
    sk-(?:ant|proj|or|svcacct|admin)-[\w-]{{12,}} | sk-(?=[\w-]{{0,20}}?[A-Za-z0-9]{{16}})[\w-]+
  | [sr]k_(?:live|test)_\w{{10,}} | whsec_[\w+/=]{{20,}} | (?:AKIA|ASIA)[A-Z0-9]{{16,}} | AIza[\w-]{{30,}}
  | GOCSPX-[\w-]{{20,}} | (?:gsk_|xai-|pplx-|r8_|csk-|fw_|lin_api_|sk_)[A-Za-z0-9]{{24,}}
  | (?:nvapi|tvly)-[\w-]{{24,}} | SG\.[\w-]{{16,40}}\.[\w-]{{16,}} | (?:SK|key-)[0-9a-f]{{32,}}
  | AGE-SECRET-KEY-1[A-Z0-9]{{20,}}
)"""
_TOKEN = rf"""{_START}(?:
    gh[pousr]_[A-Za-z0-9]{{20,}} | github_pat_\w{{20,}} | gl(?:pat|rt|dt|ptt)-[\w-]{{16,}}
  | (?:hf|npm|ntn|shpat|shpss|sbp|dop_v1)_[A-Za-z0-9]{{24,}}
  | (?:pypi-Ag|dckr_pat_|ya29\.|hvs\.|ATATT|sntrys_)[\w=.-]{{20,}}(?<!\.) | dapi[0-9a-f]{{32,}}
  | {"|".join(platform.token_pattern for platform in platforms.installed())}
)"""
_WEBHOOK = rf"""(?:{"|".join(platform.webhook_pattern for platform in platforms.installed())}) (?P<it>[\w/-]{{16,}})"""
_URL_LOGIN = r"""
    ://(?P<it>
        (?P<user>[^\s/:@"'<>\[]*+)
        (?: :(?!\d+[/?\#,]) (?P<password>[^\s/"<>]+(?=@)|(?:(?!://)[^\s@"<>])++) )?
    )@"""
_QUERY = r"""
    [?&;](?i:key|sig|(?:x-amz-|x-goog-)?(?:signature|credential)|code|auth|jwt|sid|session_?id)=
    (?P<it>[\w.%+/=~-]{8,}+)"""
_AUTHORIZATION = r"""
    (?i:(?P<header>authorization[\\"'`*]{0,3}[ ]?[:=][ \\"'`*]{0,5}(?:(?:bearer|basic|token|bot|apikey)[ ]+)?+)
       |\bbearer[ ]+)
    (?P<it>[\w.+/=~|:-]++)"""
_COOKIE = r"""(?i:\bcookie)["'`*]{0,3}:[ "'`*]{0,5}(?P<it>[\w.-]{1,80}=(?![$<{\[])[^\s"'`;]++(?:;[ ]?[^\s"'`;]++)*+)"""
_PASSWORD_FLAG = r"""
    (?: \bcurl\b[^\n]{0,200}?[ ](?:-u[ ]?|--user[ =])["']?[^\s:]{1,80}:
      | \b(?:mysql|mysqldump|mariadb)\b[^\n]{0,200}?[ ]-p
      | \b(?:sshpass|docker[ ]login)\b[^\n]{0,200}?[ ]-p[ ]?
      | \bredis-cli\b[^\n]{0,200}?[ ]-a[ ] )
    (?P<quote>["'])? (?P<it>(?(quote)[^\n"']|[^\s"'`])++)"""


def _is_login(match: re.Match[str]) -> bool:
    if match["password"]:
        return not _PLACEHOLDER.match(match["password"]) or _looks_random(match["user"], 20)
    return _looks_random(match["user"], 20)


def _is_authorization(match: re.Match[str]) -> bool:
    value = match["it"]
    if _is_no_secret(value) or _VARIABLE.match(value) or _PROSE_WORD.match(value):
        return False
    if match["header"] and not re.search(r"[a-zA-Z] +$", match["header"]):
        return _looks_random(value, 8)
    return not _PLAIN_WORD.match(value.rstrip(".:")) if match["header"] else _looks_random(value, 12)


# Personal details

_LETTERS = r"\w\u00c0-\u024f\u0370-\u04ff"
_EMAIL = rf"""
    (?<![{_LETTERS}.+%-]) (?P<url>(?<=://))? [_.]*+
    (?P<it>(?P<local>[{_LETTERS}.+%-]+?(?:'[{_LETTERS}.+-]{{1,40}}?)?) (?:@|%40(?=[a-z]))
           (?P<domain>(?:[{_LETTERS}-]{{1,63}}+\.){{1,8}}(?P<ending>[A-Za-z]{{2,24}}+)))
    (?=(?P<remote>:[\w.~-]{{0,100}}(?:/|\.git\b))?)"""
_FILE_ENDINGS = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "ts", "css", "json", "service", "socket", "timer"}
_NUMBER_END = r"(?![A-Za-z0-9]|[-.:,/]\d)"
_PHONE = rf"""
    (?<![\w+\#.\]-]) (?!(?<=/)\d) (?:
        \+[1-9](?:[ .()\u00a0-]{{0,2}}\d){{7,14}}
      | (?:1[ .-])?(?:\([2-9]\d\d\)[ ]?\d{{3}}[ .-]|[2-9]\d\d(?P<mark>[ .-])\d{{3}}(?P=mark))\d{{4}}
      | (?<!\d[ :,])(?P<national>\(?0[1-9]\d{{0,3}}\)?[ /-]\d{{2,8}}(?:[ -]\d{{2,6}}){{0,3}})
    ){_NUMBER_END}"""
_LABELLED_PHONE = rf"""
    \b(?i:(?:tele|cell)?phone(?:[ _]?number)?|tel|mobile|fax|whatsapp|call[ ](?:me|us|him|her|them))
    (?:[ ](?:is|at|on))?[ "'`*:=.]{{1,6}}
    (?P<it>\(?\d(?:[ ()-]{{0,2}}\d){{6,14}}){_NUMBER_END}"""
_CARD = r"""
    (?<![\w\#/-])(?<!\d\.)
    (?=(?P<it>\d{13,19}|\d{4}(?P<mark>[ -])(?:\d{4}(?P=mark)\d{4}(?P=mark)\d{4}|\d{6}(?P=mark)\d{4,5}))
       (?![A-Za-z0-9]|[.-]\d))"""
# Issuers' prefixes and lengths. One in ten chat ids and millisecond timestamps passes the Luhn check alone.
_ISSUED = _compile(r"(?:4\d{12} | (?:4\d|5[0-8]|2[2-7]|35|6\d)\d{14} | 3[47]\d{13} | 3[0689]\d{12} | [46]\d{18})$")
_DATE_INSIDE = _compile(r"\d{4}-\d\d-\d\d(?!\d) | \b\d\d[/-]\d\d[/-](?:19|20)\d\d\b")


def _is_email(match: re.Match[str]) -> bool:
    is_remote = match["local"] == "git" or match["url"] is not None or match["remote"]
    return not (is_remote or match["ending"] in _FILE_ENDINGS or re.match(r"v?\d+\.\d", match["domain"]))


def _is_phone(match: re.Match[str]) -> bool:
    number = match[0]
    if match["national"] and not 10 <= sum(map(str.isdigit, number)) <= 12:
        return False
    return not (_DATE_INSIDE.search(number) or re.fullmatch(r"\+\d+\.\d+", number))


def _is_card(match: re.Match[str]) -> bool:
    digits = re.sub(r"\D", "", match["it"])
    luhn = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return luhn % 10 == 0 and bool(_ISSUED.match(digits))


_FINDERS: list[Finder] = [
    _rule("private key", _PRIVATE_KEY),
    _rule("private key", _PRIVATE_KEY_TAIL, lambda match: match["end"]),
    _rule("credentials", _URL_LOGIN, _is_login),
    _rule("token", rf"{_START}eyJ[\w-]{{8,}}+(?P<rest>(?:\.[\w-]++){{1,4}})?", lambda match: match["rest"]),
    _rule("API key", _API_KEY),
    _rule("token", _TOKEN),
    _rule("token", _WEBHOOK),
    _rule("token", _AUTHORIZATION, _is_authorization),
    _rule("cookie", _COOKIE),
    _rule("credentials", _QUERY, lambda match: _looks_random(match["it"], 8)),
    _rule("password", _PASSWORD_FLAG, lambda match: not _is_no_secret(match["it"])),
    _named_values,
    _rule("email", _EMAIL, _is_email),
    _rule("card number", _CARD, _is_card),
    _rule("phone number", _PHONE, _is_phone),
    _rule("phone number", _LABELLED_PHONE, lambda match: not _DATE_INSIDE.search(match["it"])),
]
