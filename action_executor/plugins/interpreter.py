"""`python` actions: on the image's Jupyter kernel if it has one, and else in this process."""

from __future__ import annotations

import ast
import base64
import io
import linecache
import sys
import traceback
import warnings
from importlib.util import find_spec
from types import ModuleType

from .serving import Fields, Interrupts, serve


def _interrupt() -> None:
    raise KeyboardInterrupt


def _image(data: bytes) -> Fields:
    return {"data": base64.b64encode(data).decode()}


class Interpreter:
    def __init__(self) -> None:
        self._module = sys.modules["__main__"] = ModuleType("__main__")
        self._cells = 0
        warnings.filterwarnings("ignore", ".*(non-interactive|non-GUI backend).*")

    def perform(self, action: Fields, changes: object) -> Fields:
        reply: Fields = {"images": []}
        try:
            with Interrupts(_interrupt):
                try:
                    self._evaluate(action["code"], reply)
                finally:
                    reply["images"] += self._figures()
        except BaseException as error:
            trace = error.__traceback__
            while trace and not trace.tb_frame.f_code.co_filename.startswith("<cell "):
                trace = trace.tb_next
            traceback.print_exception(type(error), error, trace, file=sys.__stderr__)
            reply["exception"] = {"type": type(error).__name__, "message": str(error)}
        return reply

    def _evaluate(self, code: str, reply: Fields) -> None:
        self._cells += 1
        name, scope = f"<cell {self._cells}>", vars(self._module)
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = ast.parse(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec", dont_inherit=True), scope)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), scope)
            if value is not None:
                scope["_"], reply["result"] = value, repr(value)
                if hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
                    reply["images"].append(_image(png))

    def _figures(self) -> list[Fields]:
        images = []
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                for number in pyplot.get_fignums():
                    pyplot.figure(number).savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
                    images.append(_image(png.getvalue()))
            finally:
                pyplot.close("all")
        return images


def main() -> None:
    del sys.path[0]  # Ours. The current folder comes next, for the user's modules.
    if find_spec("ipykernel") and find_spec("jupyter_client"):
        sys.path[:] = filter(None, sys.path)
        from .jupyter import Kernel

        serve(Kernel().perform)
    else:
        serve(Interpreter().perform)
