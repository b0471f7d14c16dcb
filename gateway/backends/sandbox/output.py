"""What a command has printed and nobody has read yet."""

import codecs
import re
from collections.abc import Collection

from gateway.backends.sandbox import limits
from gateway.util.secrets import Redactor

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\0")


class OutputBuffer:
    """Buffers a command's output, keeping its start and end. No cut and no read splits a secret."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = self._tail = ""
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    def add(self, data: bytes, final: bool = False) -> None:
        half = limits.KEPT_CHARS // 2
        text = self._decoder.decode(data, final)
        room = max(0, half - len(self._head))
        self._head += text[:room]
        self._tail += text[room:]
        self._dropped += max(0, len(self._tail) - half)
        self._tail = self._tail[-half:]

    def take(self, final: bool) -> str:
        self.add(b"", final)
        redact = Redactor(self._secrets)
        if self._dropped:
            margin = max(map(len, self._secrets), default=0)
            head, tail = redact(self._head), redact(self._tail)
            dropped = self._dropped + 2 * margin
            text = f"{head[: len(head) - margin]}\n[{dropped} characters were not kept]\n{tail[margin:]}"
        else:
            text = redact(self._head + self._tail)
        end = len(text) - (0 if final else self._start_of_a_secret(text))
        self._head, self._tail, self._dropped = text[end:], "", 0
        return _TERMINAL_CODES.sub("", text[:end])

    def _start_of_a_secret(self, text: str) -> int:
        sizes = (size for secret in self._secrets for size in range(len(secret)) if text.endswith(secret[:size]))
        return max(sizes, default=0)
