"""A way round the framework for the call that agents make most: posting an action, with no options.

FastAPI's routing and parameter solving cost more than both of the action's commits. The endpoint is the same.
"""

import re

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.types import Receive, Scope, Send

from orchestrator.api.routes.actions import act
from orchestrator.models.actions import Action

PLAIN_ACTION = re.compile(r"/v1/conversations/(\w[\w.:@+=-]{0,127})/actions", re.ASCII)
_ACTION: TypeAdapter[Action] = TypeAdapter(Action)


async def post_action(conversation_id: str, scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope, receive)
    try:
        action = _ACTION.validate_json(await request.body())
    except ValidationError as error:
        raise RequestValidationError([e | {"loc": ("body", *e["loc"])} for e in error.errors()]) from None
    await (await act(request, conversation_id, action))(scope, receive, send)
