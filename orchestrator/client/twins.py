"""One definition of a method serves both `Client` and `AsyncClient`.

The blocking client's I/O blocks instead of suspending, so its coroutines end in their first step and
need no event loop or thread. Inside the SDK, reach the coroutine through the class:
`await Actions.act(self, action)`.
"""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


class Blocking:
    """Marks a class whose operations return their results."""


class Awaiting:
    """Marks a class whose operations are awaited."""


def finish(coroutine: Coroutine[Any, Any, R]) -> R:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    coroutine.close()
    raise TypeError("Client cannot wait for an async callback. Use AsyncClient, or a plain function.")


def iterate(items: AsyncGenerator[R, None]) -> Generator[R, None, None]:
    try:
        while True:
            yield finish(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())


class _Twin:
    def __init__(self, function: Callable[..., Any], drive: Callable[[Any], Any]) -> None:
        @wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            return drive(function(*args, **kwargs))

        self._function, self._blocking = function, blocking

    def _bind(self, instance: object) -> Any:
        if instance is None:
            return self._function
        return MethodType(self._blocking if isinstance(instance, Blocking) else self._function, instance)


class operation(_Twin, Generic[P, R]):
    """Decorates a coroutine method."""

    def __init__(self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        super().__init__(function, finish)

    @overload
    def __get__(
        self, instance: None, owner: Any
    ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: Any) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: Any) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, instance: object, owner: Any) -> Any:
        return self._bind(instance)


class iteration(_Twin, Generic[P, R]):
    """Decorates an async generator method."""

    def __init__(self, function: Callable[Concatenate[Any, P], AsyncGenerator[R, None]]) -> None:
        super().__init__(function, iterate)

    @overload
    def __get__(
        self, instance: None, owner: Any
    ) -> Callable[Concatenate[Any, P], AsyncGenerator[R, None]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: Any) -> Callable[P, Generator[R, None, None]]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: Any) -> Callable[P, AsyncGenerator[R, None]]: ...
    def __get__(self, instance: object, owner: Any) -> Any:
        return self._bind(instance)
