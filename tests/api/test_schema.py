"""Generated requests, valid and not, against every route."""

from collections import Counter

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import one_of
from schemathesis.checks import not_a_server_error

from tests.support.images import IMAGE
from tests.support.service import Service

# It would stream for ever.
ENDLESS = "/v1/presence"


@pytest.fixture(scope="module")
def target():
    with Service(max_conversations=3) as service, service.client() as client:
        client.profiles.put("brief", timeout=2, max_timeout=2)
        client.create(id="live", profile="brief")
        client.create(id="ended").cancel()
        yield service


def keep_to_this_machine(case):
    """A generated image name would be pulled, an address called, a pool filled, and a wait sat out."""
    if isinstance(case.body, dict):
        if isinstance(case.body.get("image"), str):
            case.body["image"] = IMAGE
        for field in ("warm", "repository", "hooks", "webhooks", "allow", "network"):
            case.body.pop(field, None)
    if isinstance(wait := (case.query or {}).get("wait"), int | float | str) and "turns" in case.path:
        case.query["wait"] = wait if isinstance(wait, str) and not wait[:1].isdigit() else 0


def test_no_request_gives_a_server_error(target):
    headers = {"Authorization": f"Bearer {target.api_key}"}
    schema = schemathesis.openapi.from_url(f"{target.url}/openapi.json", headers=headers).exclude(
        path=ENDLESS
    )
    statuses = Counter()

    def send(case):
        keep_to_this_machine(case)
        ends_it = case.method.upper() == "DELETE" or case.path.endswith(("/cancel", "/pause"))
        if (named := (case.path_parameters or {}).get("id")) is not None and len(str(named)) % 3:
            case.path_parameters["id"] = "ended" if ends_it or len(str(named)) % 3 == 2 else "live"
        reply = case.call_and_validate(headers=headers, checks=[not_a_server_error], timeout=120)
        statuses[reply.status_code] += 1

    few = settings(max_examples=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    for operation in (result.ok() for result in schema.get_all_operations()):
        cases = one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
        few(given(case=cases)(lambda case: send(case)))()
    assert {200, 404, 409, 422} <= statuses.keys(), statuses
    print(statuses)
