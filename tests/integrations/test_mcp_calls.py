import asyncio

import pytest

from orchestrator import AsyncClient
from orchestrator.errors import Conflict
from orchestrator.integrations.calls import perform

pytestmark = pytest.mark.anyio


async def test_an_action_that_is_cancelled_on_its_way_never_runs(service):
    async with AsyncClient(service.url, service.api_key) as client, client.conversation(delete=True) as c:
        deliver, on_its_way = c.act, asyncio.Queue()

        async def delay(action):
            on_its_way.put_nowait(action)
            await asyncio.Event().wait()

        c.act = delay
        call = asyncio.create_task(perform(c, {"kind": "run", "command": "touch ran"}))
        late = await on_its_way.get()
        call.cancel()
        await asyncio.wait([call])
        with pytest.raises(Conflict):
            await deliver(late)
        assert (await c.list()).entries == []
