"""Safe names for attachments. A sender's own name could pass for a path, an option or markup."""

import hashlib
import re
import unicodedata

ATTACHMENTS = "attachments"
"""The folder in a session's scratch/."""

_SUFFIX = re.compile(r"(\.tar)?\.[A-Za-z0-9]{1,10}\Z")
_MAX_STEM_BYTES = 100


def safe_name(name: str) -> str:
    return "".join(_parts(name))


def unique_name(name: str, content: bytes) -> str:
    """A safe name with a hash of the content, so that saving the same file again changes nothing."""
    stem, suffix = _parts(name)
    return f"{stem}-{hashlib.sha256(content).hexdigest()[:10]}{suffix}"


def _parts(name: str) -> tuple[str, str]:
    name = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1].lstrip(".")
    suffix = found[0] if (found := _SUFFIX.search(name)) else ""
    kept = (
        char if char in "-." or unicodedata.category(char)[0] in "LMN" else "_" for char in name.removesuffix(suffix)
    )
    stem = re.sub("_+", "_", "".join(kept)).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return stem.strip("._-") or "file", suffix.lower()
