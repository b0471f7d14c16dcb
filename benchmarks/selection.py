"""Simulate `agentId: "auto"`: tokens per successful task against random choice and the best possible choice.

    python -m benchmarks.selection [--seeds 20] [--first-seed 0]

The best possible choice knows every agent's true figures at every moment. All three choosers meet the same luck:
what an agent would do on a task is drawn once per seed.
"""

import argparse
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from gateway.sessions.runs.delegation.ranking import Candidate, Result, rank

TASKS = 1000
HISTORY = 500  # results of a task type that the gateway passes to the ranking


@dataclass(frozen=True)
class Skill:
    success: float
    tokens: int


@dataclass(frozen=True)
class Scenario:
    agents: list[Skill]
    second_half: dict[int, Skill]
    spread: float = 0.4  # standard deviation of the logarithm of a task's tokens
    batch: int = 1  # tasks handed out before any of them finishes

    def skill(self, agent: int, task: int) -> Skill:
        return self.second_half.get(agent, self.agents[agent]) if task >= TASKS // 2 else self.agents[agent]


TRIO = [Skill(0.9, 1000), Skill(0.85, 1600), Skill(0.95, 4000)]
SCENARIOS = {
    "the best starts failing": Scenario(TRIO, {0: Skill(0.3, 1000)}),
    "the best triples its tokens": Scenario(TRIO, {0: Skill(0.9, 3000)}),
    "the best slips a little": Scenario(TRIO, {0: Skill(0.6, 1400)}),
    "close rivals": Scenario([Skill(0.9, 1000), Skill(0.85, 1050), Skill(0.8, 1100)], {0: Skill(0.6, 1100)}),
    "all unreliable": Scenario([Skill(0.45, 1000), Skill(0.3, 1100), Skill(0.2, 1200)], {0: Skill(0.15, 1000)}),
    "one costs 20 times more": Scenario([*TRIO[:2], Skill(0.98, 20000)], {0: Skill(0.3, 1500)}),
    "one fails for free": Scenario([*TRIO, Skill(0, 0)], {0: Skill(0.3, 1000)}),
    "eight agents": Scenario([Skill(0.9 - n % 3 / 10, 1000 + 400 * n) for n in range(8)], {0: Skill(0.3, 1200)}),
    "task sizes vary widely": Scenario(TRIO, {0: Skill(0.3, 1000)}, spread=1.0),
    "batches of ten": Scenario(TRIO, {0: Skill(0.3, 1000)}, batch=10),
    "best and worst trade places": Scenario(TRIO, {0: TRIO[2], 2: TRIO[0]}),
}


def simulate(scenario: Scenario, seed: int) -> dict[str, float]:
    """Tokens per successful task for each chooser."""
    luck = random.Random(seed)
    agents = range(len(scenario.agents))

    def attempt(skill: Skill) -> tuple[bool, int]:
        size = luck.lognormvariate(-(scenario.spread**2) / 2, scenario.spread)
        return luck.random() < skill.success, round(skill.tokens * size)

    outcomes = [[attempt(scenario.skill(agent, task)) for agent in agents] for task in range(TASKS)]
    listed = luck.sample(agents, len(agents))  # ties go to the first, which must not always be the best

    def ranked(task: int, chosen: list[int]) -> int:
        finished = task - task % scenario.batch
        results: list[deque[Result]] = [deque() for _ in agents]
        for past in range(max(0, finished - HISTORY), finished):
            results[chosen[past]].appendleft(Result(*outcomes[past][chosen[past]], None, finished - 1 - past))
        candidates = [Candidate(str(n), results[n], None, None, chosen[finished:].count(n)) for n in listed]
        return int(rank(candidates, "efficiency")[0].agent_id)

    def best(task: int, _: list[int]) -> int:
        return max(agents, key=lambda n: scenario.skill(n, task).success / max(scenario.skill(n, task).tokens, 1))

    def cost(choose: Callable[[int, list[int]], int]) -> float:
        chosen: list[int] = []
        for task in range(TASKS):
            chosen.append(choose(task, chosen))
        got = [outcomes[task][agent] for task, agent in enumerate(chosen)]
        return sum(tokens for _, tokens in got) / sum(success for success, _ in got)

    return {"best": cost(best), "auto": cost(ranked), "random": cost(lambda *_: luck.choice(agents))}


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate the automatic choice of an agent.")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print(f"Tokens per successful task over {TASKS:,} tasks, mean of {options.seeds} seeds\n")
    print("| Scenario | Best | Auto | Random | Auto over best | Worst seed | Seeds within 15% |")
    print("|---|---|---|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        runs = [simulate(scenario, options.first_seed + n) for n in range(options.seeds)]
        means = " | ".join(f"{fmean(run[chooser] for run in runs):,.0f}" for chooser in ("best", "auto", "random"))
        over = [run["auto"] / run["best"] - 1 for run in runs]
        within = sum(share <= 0.15 for share in over)
        print(f"| {name} | {means} | {fmean(over):+.1%} | {max(over):+.1%} | {within}/{len(runs)} |", flush=True)


if __name__ == "__main__":
    main()
