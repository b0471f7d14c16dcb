"""Compares Baton's token estimate with two real tokenizers. Run `python -m benchmarks.tokens`."""

import base64
import gettext
import json
import os
import random
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from gateway.agent.models import tokens

ROOT = Path(__file__).parent.parent
LANGUAGES = {"Chinese": "zh_CN", "Japanese": "ja", "Korean": "ko", "Russian": "ru", "German": "de"}
CHARS = 40_000


def samples() -> Iterator[tuple[str, str]]:
    rng = random.Random(1)
    names = ["alice", "bob", "carol", "dave", "erin", "frank"]
    rows = [
        {"id": n, "name": rng.choice(names), "price": round(rng.uniform(0, 999), 2), "active": rng.random() < 0.5}
        for n in range(1500)
    ]
    yield "English", " ".join(Path("/usr/share/common-licenses/GPL-3").read_text().split())
    yield "Markdown", "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    yield "Python", "".join(path.read_text() for path in sorted(ROOT.glob("gateway/store/*.py")))
    yield "JSON, compact", json.dumps(rows, separators=(",", ":"))
    yield "JSON, indented", json.dumps(rows, indent=2)
    yield "CSV of numbers", "\n".join(",".join(f"{rng.uniform(0, 999):.2f}" for _ in range(8)) for _ in range(900))
    yield "CSV with names", "\n".join(",".join(map(str, row.values())) for row in rows)
    yield "base64", base64.b64encode(rng.randbytes(CHARS)).decode()
    yield "Hex", rng.randbytes(CHARS).hex()
    yield "UUIDs", "\n".join(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(1100))
    for name, code in LANGUAGES.items():  # the system's translations of GNU coreutils
        if found := gettext.find("coreutils", "/usr/share/locale", [code]):
            with open(found, "rb") as file:
                messages = gettext.GNUTranslations(file)._catalog.values()
            yield name, "\n".join(text for text in messages if "%" not in text and "--" not in text)


def main() -> None:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    import litellm

    print("| Text | `o200k_base` | `cl100k_base` | ms a megabyte |\n|---|---|---|---|")
    for name, whole in samples():
        text, started = whole[:CHARS], time.process_time()
        estimate = tokens.of_text(text)
        speed = (time.process_time() - started) * 1e9 / len(text.encode())
        ratios = (litellm.token_counter(model=model, text=text) / estimate for model in ("gpt-4o", "gpt-4"))
        print(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} | {speed:.0f} |")


if __name__ == "__main__":
    main()
