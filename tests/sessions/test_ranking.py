from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.selection import SCENARIOS, simulate
from gateway.sessions.runs.delegation.ranking import Candidate, Ranked, Result, rank, reputation_from

MODES = ["efficiency", "market"]


def history(marks, tokens=1000, *, age=0, rating=None):
    """One result per mark, newest first: + is a success and - a failure."""
    return [Result(mark == "+", tokens, rating, age + n) for n, mark in enumerate(marks)]


def agent(name, results=(), reputation=None, fee=None, running=0):
    return Candidate(name, results, reputation, fee, running)


def winner(*candidates, mode="efficiency"):
    first = rank(candidates, mode)[0].agent_id
    assert rank(candidates[::-1], mode)[0].agent_id == first, "the order of the candidates decided"
    return first


def test_efficiency_is_success_over_tokens():
    cheap = agent("cheap", history("+++-" * 5, 500), reputation=1, fee=99)
    sure = agent("sure", history("+" * 20, 1400), reputation=5, fee=1)
    poor = agent("poor", history("+---" * 5, 1000))
    assert rank([poor, sure, cheap], "efficiency") == [
        Ranked("cheap", "75% success at 500 tokens a task"),
        Ranked("sure", "100% success at 1,400 tokens a task"),
        Ranked("poor", "25% success at 1,000 tokens a task"),
    ]


def test_market_is_reputation_times_success_over_fee():
    def market(**changes):
        usual = agent("usual", history("+" * 20, 100), 4, 10)
        return winner(usual, replace(agent("other", history("+" * 20, 9000), 4, 8), **changes), mode="market")

    assert market() == "other"
    assert market(reputation=2) == "usual"
    assert market(fee=15) == "usual"
    assert market(results=history("+-" * 10)) == "usual"


def test_market_with_no_history_follows_the_stated_figures():
    ranked = rank([agent("famous", (), 4.8, 10), agent("value", (), 4.0, 5), agent("poor", (), 1.0, 4)], "market")
    assert [entry.agent_id for entry in ranked] == ["value", "famous", "poor"]
    assert ranked[0].why == "not tried on this yet, reputation 4, fee 5"


def test_a_stated_fee_gets_a_trial_only_once_it_could_win():
    dear = agent("dear", (), 4.8, 10)
    assert winner(dear, agent("value", history("+++"), 4, 5), mode="market") == "value"
    assert winner(dear, agent("value", history("+--"), 4, 5), mode="market") == "dear"


def test_ratings_give_a_reputation_on_the_stated_scale():
    assert reputation_from([]) == 4
    assert reputation_from([1]) == 3
    assert reputation_from([5] * 18) == pytest.approx(4.9)
    loved = agent("loved", history("+" * 18, rating=5), fee=10)
    assert winner(loved, agent("stated", history("+" * 18), 4, 10), mode="market") == "loved"


@pytest.mark.parametrize("fee", [0.001, 10, 1_000_000])
def test_a_fee_is_never_compared_with_a_token_count(fee):
    stated = agent("stated", history("+" * 20, 1000), 4, fee)
    assert winner(stated, agent("lean", history("+" * 20, 400)), mode="market") == "lean"
    assert winner(stated, agent("wordy", history("+" * 20, 2500)), mode="market") == "stated"
    assert winner(stated, agent("new"), mode="market") == "new"
    assert winner(agent("new", (), 3, fee), agent("lean", history("+" * 20, 400)), mode="market") == "new"


@pytest.mark.parametrize("fee", [None, 0.01, 10])
def test_a_free_agent_wins_unless_it_hardly_ever_succeeds(fee):
    paid = agent("paid", history("+" * 20), 4, fee)
    assert winner(paid, agent("free", history("+-" * 10), 4, 0), mode="market") == "free"
    assert winner(paid, agent("free", history(("+" + "-" * 29) * 4), 4, 0), mode="market") == "paid"


@pytest.mark.parametrize(("rating", "expected"), [(1, "thorough"), (2, "thorough"), (3, "hasty")])
def test_a_low_rating_is_a_failure(rating, expected):
    assert winner(agent("hasty", history("+" * 5, 50, rating=rating)), agent("thorough", history("+" * 5))) == expected


@pytest.mark.parametrize("mode", MODES)
def test_a_new_agent_is_tried_with_one_task_at_a_time(mode):
    proven = agent("proven", history("+" * 50))
    assert winner(proven, agent("new"), mode=mode) == "new"
    assert winner(proven, agent("new", running=1), mode=mode) == "proven"
    assert winner(agent("busy", running=2), agent("less", running=1), mode=mode) == "less"


def test_one_early_failure_does_not_bury_an_agent():
    unlucky = agent("unlucky", history("-", age=4))
    assert rank([agent("proven", history("+" * 50)), unlucky], "efficiency")[0] == Ranked(
        "unlucky", "failed its last task, due another try"
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("failures", [1, 3, 200])
@pytest.mark.parametrize("tokens", [0, 5])
def test_failing_at_once_never_wins(mode, failures, tokens):
    broken = agent("broken", history("-" * failures, tokens))
    assert winner(broken, agent("slow", history("+--" * 5, 90_000)), mode=mode) == "slow"


@pytest.mark.parametrize("successes", [1, 200])
def test_a_cheap_agent_that_breaks_loses_after_three_tasks(successes):
    broken = agent("broken", history("---", 0) + history("+" * successes, 100, age=3))
    assert winner(broken, agent("slow", history("+" * 5, 9000))) == "slow"


def test_old_results_fade():
    improved = agent("improved", history("++-") + history("+--", age=400))
    declined = agent("declined", history("+--") + history("++-", age=400))
    assert winner(improved, declined) == "improved"


@pytest.mark.parametrize("lately", [history("-+--+-----"), history("+" * 6, 4000)])
def test_a_long_good_record_does_not_hide_a_change(lately):
    changed = agent("changed", lately + history("+" * 300, age=10))
    assert winner(changed, agent("steady", history("+" * 20, 2000))) == "steady"


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="Use efficiency or market"):
        rank([], "cheapest")


RESULTS = st.builds(Result, st.booleans(), st.integers(0, 10**9), st.none() | st.integers(1, 5), st.integers(0, 10**6))
FIGURES = st.tuples(
    st.lists(RESULTS, max_size=12),
    st.sampled_from([None, 0, 4.8]),
    st.sampled_from([None, 0, 0.001, 10]),
    st.integers(0, 3),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(FIGURES, max_size=4), st.sampled_from(MODES))
def test_every_candidate_is_ranked_once_whatever_its_figures(figures, mode):
    candidates = [Candidate(str(n), *each) for n, each in enumerate(figures)]
    assert sorted(entry.agent_id for entry in rank(candidates, mode)) == [c.agent_id for c in candidates]


def test_the_simulation_comes_within_15_percent_of_the_best_choice():
    cost = simulate(SCENARIOS["the best starts failing"], seed=0)
    assert cost["auto"] <= 1.15 * cost["best"] < cost["random"]
