"""The console's files. They hold no data, so they need no key."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
