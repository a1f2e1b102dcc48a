import pytest

from tests.support.cases import CASES, check_case


def marked(case):
    limited = any("within" in step for step in case["step"])
    return pytest.param(case, id=case["name"], marks=[pytest.mark.alone] if limited else [])


@pytest.mark.parametrize("case", list(map(marked, CASES)))
def test_an_action_gives_its_right_result(conversation, case):
    check_case(case, lambda action: conversation.act(action).model_dump())
