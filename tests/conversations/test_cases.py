import pytest

from tests.support.cases import CASES, check_case


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_an_action_gives_its_right_result(conversation, case):
    check_case(case, lambda action: conversation.act(action).model_dump())
