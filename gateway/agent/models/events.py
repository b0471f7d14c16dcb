"""Reads server-sent events, of which only the data is needed."""

import codecs
import io


class EventReader:
    def __init__(self) -> None:
        self._text = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True)
        self._begun_line: list[str] = []
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        """Return the data of each event that this chunk completes. An empty chunk is the stream's end."""
        *lines, rest = self._text.decode(chunk, final=not chunk).split("\n")
        if lines:
            lines[0], self._begun_line = "".join([*self._begun_line, lines[0]]), []
        self._begun_line.append(rest)
        events = []
        for line in lines:
            if line.startswith("data:"):
                self._data.append(line[5:].removeprefix(" "))
            elif not line:
                events.append("\n".join(self._data))
                self._data = []
        return list(filter(None, events))
