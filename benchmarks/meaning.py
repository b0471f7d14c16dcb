"""Search and recall with `memory.embeddings`, beside words alone: python -m benchmarks.meaning [FOLDER]"""

import argparse
import asyncio
import json
import tempfile
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import recall as locomo
from benchmarks.stores import add_store_option, opened
from gateway.agent.models.catalog import Catalog
from gateway.config import Config, load_config
from gateway.sessions.context.embeddings.searcher import Searcher
from gateway.store import search
from gateway.store.database import Db, Store
from gateway.store.search import ranking
from gateway.util.secrets import Redactor

AGENT = "main"
WEIGHTS = (1, 2, 3, 4, 5, 6)


def lines_of(name: str) -> list[str]:
    return Path(__file__).with_name("data").joinpath(name).read_text(encoding="utf-8").splitlines()[1:]


FACTS = [line.split("\t") for line in lines_of("reworded.tsv")]


@dataclass
class Questions:
    """Questions to one audience, each with its evidence: entry ids or memory items. Unrelated ones have none."""

    title: str
    audience: str
    asked: list[tuple[str, set[Any]]]
    top: int = 10
    meanings: dict[str, search.Meaning | None] = field(default_factory=dict)

    def found(self, db: Db, *, automatic: bool, by_meaning: bool) -> list[float]:
        """For each question, the share of its evidence that is found, or without evidence whether anything is."""
        find, top = (search.recall, 3) if automatic else (search.find, self.top)
        shares = []
        for text, evidence in self.asked:
            meaning = self.meanings[text] if by_meaning else None
            hits = find(db, self.audience, text, top, agent_id=AGENT, hidden=None, meaning=meaning)
            found = {hit.entry_id or hit.content for hit in hits}
            shares.append(len(evidence & found) / len(evidence) if evidence else bool(found))
        return shares


def conversations_in(db: Db, conversations: dict[str, Any]) -> list[Questions]:
    sets = []
    for key, conversation in conversations.items():
        entry_ids = {turn: entry for entry, turn in locomo.load(db, key, conversation).items()}
        own = [(text, {entry_ids.get(t, t) for t in turns}) for text, turns in locomo.questions(conversation)]
        others = [text for name, each in conversations.items() if name != key for text, _ in locomo.questions(each)]
        sets += [Questions("LoCoMo, top 10", key, own), *unrelated(key, "a conversation", others)]
    return sets


def facts_in(db: Db, audience: str, others: list[str]) -> list[Questions]:
    search.sync_memory(db, audience, AGENT, {"notes.md": "\n".join(f"- {fact}" for fact, *_ in FACTS)})
    return [
        Questions(f"{audience}, {language}, top 3", audience, [(row[column], {f"- {row[0]}"}) for row in FACTS], 3)
        for column, language in ((1, "English"), (2, "other languages"))
    ] + unrelated(audience, audience, others)


def unrelated(audience: str, name: str, others: list[str]) -> list[Questions]:
    kinds = {"others' questions": others, "general messages": lines_of("unrelated.txt")}
    return [
        Questions(f"unrelated to {name}: {kind}", audience, [(text, set()) for text in texts])
        for kind, texts in kinds.items()
        if texts
    ]


async def add_meanings(config: Config, store: Store, sets: list[Questions]) -> None:
    catalog = Catalog(config)
    searcher = Searcher(config, store, catalog, Redactor(config.secrets))
    for each in sets:
        await searcher.index(each.audience, AGENT, 60)
        for text, _ in each.asked:
            each.meanings[text] = await searcher.meaning(text, each.audience, AGENT, 60)
            if searcher.problem:
                raise SystemExit(searcher.problem)
    await catalog.close()


def local_config(folder: Path, model: str | None = None) -> Config:
    memory = {"embeddings": "local"} | ({"localModel": model} if model else {})
    (folder / "agents.yaml").write_text(json.dumps({"memory": memory}))
    return load_config(folder / "agents.yaml")


def prepare(store: Store, conversations: dict[str, Any]) -> list[Questions]:
    with store.transaction() as db:
        sets, first = conversations_in(db, conversations), next(iter(conversations.values()))
        locomo.load(db, "facts and a conversation", first)
        others = [text for text, _ in locomo.questions(first)]
        return sets + facts_in(db, "facts", others) + facts_in(db, "facts and a conversation", [])


def report(db: Db, sets: list[Questions]) -> None:
    print(f"{'':<60}{'search':>22}{'automatic recall':>18}\n{'':<60}count   words    both    words    both")
    for title in dict.fromkeys(each.title for each in sets):
        alike = [each for each in sets if each.title == title]
        figures = [
            f"{mean(x for each in alike for x in each.found(db, automatic=automatic, by_meaning=by_meaning)):8.3f}"
            if automatic or alike[0].asked[0][1]
            else " " * 8
            for automatic in (False, True)
            for by_meaning in (False, True)
        ]
        print(f"{title:<60}{sum(len(each.asked) for each in alike):>5}{''.join(figures)}")


def leave_one_out(db: Db, sets: list[Questions]) -> None:
    """Choose the weight of meaning on the other conversations, and measure it on the one that was left out."""
    shipped, found = ranking.MEANING_WEIGHT, {}
    for ranking.MEANING_WEIGHT in WEIGHTS:
        found[ranking.MEANING_WEIGHT] = {s.audience: s.found(db, automatic=False, by_meaning=True) for s in sets}
    ranking.MEANING_WEIGHT = shipped
    print("\nweight", *(f"{each.audience:>6}" for each in sets), "   all")
    for weight, shares in found.items():
        print(f"{weight:>6}", *(f"{mean(each):6.3f}" for each in [*shares.values(), chain(*shares.values())]))
    held_out = []
    for key in (each.audience for each in sets):
        best = max(WEIGHTS, key=lambda w: sum(sum(shares) for other, shares in found[w].items() if other != key))
        held_out += found[best][key]
    print(f"With the weight chosen on the other conversations: {mean(held_out):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=locomo.DATA)
    parser.add_argument("--config", type=Path, help="an agents.yaml whose `memory` to use, in place of `local`")
    add_store_option(parser)
    options = parser.parse_args()
    conversations = {path.stem: json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))}
    if not conversations:
        parser.error(f"no conversations (*.json) in {options.folder}")
    with opened(options.store) as store, tempfile.TemporaryDirectory() as folder:
        sets = prepare(store, conversations)
        config = load_config(options.config) if options.config else local_config(Path(folder))
        asyncio.run(add_meanings(config, store, sets))
        with store.transaction(write=False) as db:
            report(db, sets)
            leave_one_out(db, [each for each in sets if each.title.startswith("LoCoMo")])


if __name__ == "__main__":
    main()
