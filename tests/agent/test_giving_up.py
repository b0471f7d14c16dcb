import pytest

from gateway.agent.giving_up import giving_up


@pytest.mark.parametrize(
    "form",
    [
        "TASK_{}: no tests",
        "\n  task_{}:no tests\n",
        "**TASK_{}:** no tests",
        "**TASK_{}**: no tests",
        "**TASK_{}: no tests**",
        '"TASK_{}: no tests"',
        "“TASK_{}: no tests”",
        "`TASK_{}:` no tests",
        "```\nTASK_{}: no tests\n```",
        "TASK\\_{}: no tests",
        "## TASK_{}\n\nno tests",
        "[TASK_{}] no tests",
        "[TASK_{}]: no tests",
        "TASK_{} - no tests",
        "TASK_{}—no tests",
        "TASK_{}. no tests",
        "TASK_{}, no tests",
        "TASK_{} : no tests",
        "TASK_{}：no tests",
        "❌ TASK_{}! no tests",
    ],
)
@pytest.mark.parametrize("outcome", ["failed", "blocked"])
def test_a_marker_is_read_loosely(form, outcome):
    assert giving_up(form.format(outcome.upper())) == (outcome, "no tests")


@pytest.mark.parametrize("reason", ["`make` needs `gcc`", "**two** causes:\n\n- one\n- two", '"x" is missing', ""])
def test_the_reason_stays_as_it_is(reason):
    assert giving_up(f"TASK_FAILED: {reason}") == giving_up(f"**TASK_FAILED:** {reason}") == ("failed", reason)


@pytest.mark.parametrize(
    "text",
    [
        "Done. TASK_FAILED: is in the log",
        "Done.\nTASK_FAILED: is in the log",
        "`TASK_FAILED` is set in jobs.py",
        "TASK_FAILED_COUNT: 3",
        "task_failed.py has the handler",
        "task_failed() is never called",
        "Task failed: that is what the log says",
        "",
    ],
)
def test_anything_else_is_text(text):
    assert giving_up(text) is None
