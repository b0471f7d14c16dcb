"""baton eval"""

import asyncio
import logging
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.admin.evaluation.conversation import KINDS, MAX_FACTS
from gateway.admin.evaluation.stage import staged
from gateway.admin.evaluation.trial import Result, TooSmall, Trial
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import ModelError
from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, open_store, print_rows, printable, to_json
from gateway.config import Config
from gateway.engine.runner.runner import standalone
from gateway.sessions.runs.budgets import BudgetReached
from gateway.store import usage
from gateway.util.logs import start_logging
from gateway.util.secrets import Redactor

app = typer.Typer(no_args_is_help=True)

_DEFAULT_WINDOW = 16_000


@app.command()
def context(
    model: Annotated[str | None, typer.Option(help="An alias or provider/model. Default: the agent's.")] = None,
    agent: Annotated[str | None, typer.Option(help="Whose instructions and compaction settings to use.")] = None,
    window: Annotated[
        int | None, typer.Option(min=2000, help=f"In tokens. Default: {_DEFAULT_WINDOW}, or the model's if smaller.")
    ] = None,
    facts: Annotated[int, typer.Option(min=1, max=MAX_FACTS, help="How many to plant.")] = 12,
    seed: Annotated[int, typer.Option(help="The same seed gives the same conversation.")] = 0,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score what a model keeps of a long conversation: after compaction, with recall, and after a handoff."""
    config = config_of(config_path)
    if agent is not None and agent not in config.agent_by_id:
        fail(f"There is no agent {agent!r}. The agents are: {', '.join(config.agent_by_id)}.")
    if model is not None and model not in config.named_models and "/" not in model:
        fail(f"There is no model {model!r}. Use {', '.join(config.named_models)}, or a name like provider/model.")
    chosen = config.agent_by_id[agent] if agent else config.default_agent
    name = model or chosen.model
    catalog = Catalog(config)
    asyncio.run(catalog.prepare([name]))
    own = catalog.get(name).facts.context_window
    if window and own and window > own:
        fail(f"--window is larger than the window of {name}, which is {own:,} tokens.")
    window = window or min(own or _DEFAULT_WINDOW, _DEFAULT_WINDOW)
    warnings = logging.StreamHandler()
    warnings.setLevel(logging.WARNING)
    start_logging(warnings, Redactor(config.secrets))
    with tempfile.TemporaryDirectory(prefix="baton-eval-") as folder:
        config = staged(config, chosen, model, window, Path(folder).resolve())
        result = asyncio.run(_run(config, facts, seed))
    summariser = config.default_agent.compaction.model or name
    _print(config, {"model": name, "summariser": summariser, "window": window, "seed": seed}, result, as_json)


async def _run(config: Config, facts: int, seed: int) -> Result:
    with open_store(config) as store:
        try:
            async with standalone(config, store) as runner:
                return await Trial(config, store, runner, facts, seed, lambda news: typer.echo(news, err=True)).run()
        except (ModelError, BudgetReached, TooSmall) as error:
            spend = await store.read(usage.spend)
            cost = f"\nSpent so far: {spend.tokens:,} tokens, {spend.cost_text}." if spend.calls else ""
            fail(printable(f"{config.default_agent.model} could not be scored. {error}{cost}"))


def _scores(result: Result) -> dict[str, dict[str, dict[str, int]]]:
    scores: dict[str, dict[str, dict[str, int]]] = {}
    for answer in result.answers:
        stage = scores.setdefault(answer.stage, {kind: {"right": 0, "present": 0, "of": 0} for kind in KINDS})
        for name, amount in (("right", answer.right), ("present", answer.present), ("of", 1)):
            stage[answer.kind][name] += amount
    return scores


def _print(config: Config, setup: dict[str, Any], result: Result, as_json: bool) -> None:
    spend, scores = result.spend, _scores(result)
    if as_json:
        cost = {"calls": spend.calls, "tokens": spend.tokens, "cost": spend.cost, "unpricedCalls": spend.unpriced_calls}
        history = {"turns": result.turns, "compactions": result.compactions, "scores": scores}
        typer.echo(to_json(setup | history | cost | {"answers": list(map(asdict, result.answers))}))
        return
    typer.echo("{model}, with summaries by {summariser}. Window {window:,}, seed {seed}.".format(**setup))
    made = ", ".join(f"{count} by {how}" for how, count in result.compactions.items())
    typer.echo(f"{result.turns} turns. Compactions: {made}.\n")
    rows = [
        {"stage": stage} | {kind: "{right}/{of} ({present})".format(**score) for kind, score in kinds.items()}
        for stage, kinds in scores.items()
    ]
    print_rows(config, rows, ["stage", *KINDS], False, "")
    typer.echo("\nRight answers and, in brackets, how often the answer was in the request.")
    typer.echo(f"{spend.calls} model calls, {spend.tokens:,} tokens, {spend.cost_text}.")
