import json

import pytest

from gateway.agent.models import price_table
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.entries import Usage
from gateway.agent.models.facts import look_up, priced
from gateway.config import DEFAULT_MODELS, load_config


@pytest.fixture(scope="module")
def facts_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("facts") / "agents.yaml"
    path.write_text("{}")
    config = load_config(path)
    return lambda name: look_up(resolve(name, config))


@pytest.mark.parametrize("name", DEFAULT_MODELS.values())
def test_each_default_model_has_a_price_and_a_window(facts_of, name):
    facts = facts_of(name)
    assert facts.price.output > 0 and facts.context_window > 100_000


@pytest.mark.parametrize(
    ("name", "listed_as"),
    [
        ("openai/responses/gpt-5.4", "gpt-5.4"),
        ("openai/gpt-5.4-2030-01-31", "gpt-5.4"),
        ("anthropic/claude-sonnet-latest", "claude-sonnet-5-5"),
        ("openrouter/anthropic/claude-sonnet-4.5", "claude-sonnet-4-5"),
        ("openrouter/openai/gpt-5.4:nitro", "gpt-5.4"),
        ("openrouter/x-ai/grok-4.3", "xai/grok-4.3"),
        ("openrouter/google/gemini-2.5-pro", "gemini/gemini-2.5-pro"),
        ("openai/anthropic/claude-sonnet-5", "claude-sonnet-5"),
    ],
)
def test_other_names_for_a_model_have_its_price(facts_of, name, listed_as):
    assert facts_of(name).price == facts_of(listed_as).price is not None


def test_a_free_variant_costs_nothing_and_a_model_at_home_has_no_makers_facts(facts_of):
    free = facts_of("openrouter/google/gemini-2.5-pro:free")
    assert priced(Usage(input_tokens=300_000, output_tokens=9), free.price).cost == 0
    assert facts_of("openrouter/z-ai/glm-4.7").price and not facts_of("lm_studio/z-ai/glm-4.7").price


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("gpt-5.4", Usage(input_tokens=272_000), 0.68),
        ("gpt-5.4", Usage(input_tokens=300_000), 1.5),
        ("gpt-5.4", Usage(input_tokens=300_000, cached_tokens=200_000, output_tokens=1000), 0.5 + 0.1 + 0.0225),
        ("gpt-5.4", Usage(output_tokens=1000, reasoning_tokens=900), 0.015),
        ("gpt-5.4", Usage(input_tokens=300_000, cost=0.25), 0.25),
        ("gpt-5.4", Usage(input_tokens=300_000, cost=0), 0),
        ("gemini/gemini-2.5-pro", Usage(input_tokens=210_000), 0.525),
        ("dashscope/qwen3-max", Usage(input_tokens=100_000), 0.24),
        ("dashscope/qwen-turbo", Usage(output_tokens=10_000, reasoning_tokens=8000), 0.0004 + 0.004),
    ],
)
def test_the_cost_of_a_call(facts_of, name, usage, cost):
    assert priced(usage, facts_of(name).price).cost == pytest.approx(cost)


def test_flags_come_from_the_row_or_else_from_its_family(facts_of):
    assert {"responses_only", "supports_reasoning"} <= facts_of("gpt-5.1-codex-max").flags
    assert "supports_adaptive_thinking" in facts_of("claude-opus-9").flags - facts_of("claude-sonnet-4-5").flags


@pytest.mark.long
def test_reading_one_row_gives_what_parsing_the_table_gives():
    table = json.loads(price_table._path().read_bytes())
    for name in [name for name in table if "/" in name and "alias_of" not in table[name] and ":free" not in name][::9]:
        assert price_table.row_of(*name.split("/", 1)) == table[name], name
