import pytest

from benchmarks.tokens import samples
from gateway.agent.models import tokens

ENGLISH = '"Is it far?" asked the traveller. The keeper, who had heard this before, pointed at the hill and said no. '
CJK = [
    "明天上午九点开会，请大家提前准备好季度报告，并把问题发给我。",
    "明日の会議は午前九時からです。資料を事前に確認してください。",
    "내일 회의는 오전 아홉 시에 시작합니다. 자료를 미리 확인해 주세요.",
]


def test_english_has_a_token_for_four_characters():
    assert tokens.of_text(ENGLISH * 40) == len(ENGLISH) * 10


@pytest.mark.long
def test_the_estimate_is_close_to_real_tokenizers(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    for name, whole in [*samples(), *((text, text * 50) for text in CJK)]:
        text = whole[:10_000]
        real = max(litellm.token_counter(model=model, text=text) for model in ("gpt-4o", "gpt-4"))
        assert 0.7 < real / tokens.of_text(text) < (1.3 if name == "German" else 1.2), name


@pytest.mark.parametrize("text", [ENGLISH * 20, "3.14,2.71\n" * 200, CJK[0] * 50, "1,2;" * 30 + ENGLISH * 20])
def test_a_head_fits_and_uses_most_of_its_room(text):
    head = tokens.head(text, 200)
    assert text.startswith(head) and 150 < tokens.of_text(head) <= 200
