"""Builds the bundle: the executor with all that it needs to run in any Linux image.

    ld.so, lib/*.so*     this machine's loader, and the libraries of the programs in bin/
    bin/python, bash     they start only through that loader
    lib/python3.N/       bytecode and extensions: part of the standard library, httptools, the executor
    plugins/             source that runs on the image's own Python
    tools/, locale/      what commands are lent if the image lacks it

`python -m orchestrator.backends.bundle DEST` writes one, and needs only the standard library and httptools.
"""

import hashlib
import marshal
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader
from importlib.util import MAGIC_NUMBER, find_spec
from pathlib import Path

import action_executor
from action_executor.protocol import BUNDLE_DIR

_LOADER = (f"{BUNDLE_DIR}/ld.so", "--library-path", f"{BUNDLE_DIR}/lib")
LAUNCH: tuple[str, ...] = (
    *_LOADER,
    f"{BUNDLE_DIR}/bin/python",
    *("-I", "-S", "-B", "-X", "utf8"),
    f"{BUNDLE_DIR}/executor.py",
)

_STDLIB = Path(sysconfig.get_path("stdlib"))
_MODULES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}"
_PACKAGES = re.compile("collections|compression|ctypes|encodings|importlib|json|pathlib|re|string|urllib")
_LEFT_OUT = re.compile(r"_?(pydoc|pydecimal|doctest|turtle|ssl|pdb|sitecustomize|sysconfigdata.*)")
_EXTENSIONS = re.compile(
    r"_(bisect|blake2|contextvars|ctypes|datetime|heapq|json|md5|opcode|posixsubprocess|queue|random|sha\d+"
    r"|socket|struct|typing)|array|binascii|fcntl|grp|math|mmap|resource|select|termios|unicodedata|zlib"
)


class BundleError(Exception):
    """This machine lacks something that a bundle is made from."""


@dataclass(frozen=True)
class Bundle:
    path: Path
    # Differs whenever the contents may.
    digest: str


def build(cache_dir: Path) -> Bundle:
    """The bundle for the running interpreter, made now unless `cache_dir` has it."""
    digest = _fingerprint()
    path = cache_dir.absolute() / digest
    if not path.is_dir():
        cache_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".building-", dir=cache_dir) as scratch:
            draft = Path(scratch, "bundle")
            write(draft)
            try:
                draft.rename(path)
            except OSError:
                if not path.is_dir():  # Otherwise another builder was first.
                    raise
    return Bundle(path, digest)


def write(dest: Path) -> None:
    """Writes a bundle into `dest`, readable by every user."""
    programs = {"bin/python": _python(), "bin/bash": _bash()}
    programs |= {f"{_MODULES}/lib-dynload/{path.name}": path for path in _extensions()}
    programs[f"{_MODULES}/httptools/parser/{_parser().name}"] = _parser()
    binaries = programs | _libraries(list(programs.values()))
    for name, source in binaries.items():
        shutil.copyfile(source, _place(dest / name))
    for name, source in _sources():
        _place(dest / _MODULES / f"{name}c").write_bytes(_bytecode(source))
    texts = {
        "executor.py": "from action_executor.main import main\n\nmain()\n",
        # Fixes sys.path, so that the interpreter looks for nothing in the image.
        "bin/python._pth": f"../{_MODULES}\n../{_MODULES}/lib-dynload\n",
        "tools/bash": f'#!/bin/sh\nexec {" ".join(_LOADER)} {BUNDLE_DIR}/bin/bash "$@"\n',
        # The package's own __init__ files import more than the parser.
        f"{_MODULES}/httptools/__init__.py": "",
        f"{_MODULES}/httptools/parser/__init__.py": "",
    }
    for source in Path(action_executor.__file__).with_name("plugins").glob("*.py"):
        texts[f"plugins/sandbox_plugins/{source.name}"] = source.read_text("utf-8")
    for name, text in texts.items():
        _place(dest / name).write_text(text)
    for locale in sorted(Path("/usr/lib/locale").glob("C.[uU][tT][fF]*8"))[:1]:
        shutil.copytree(locale, dest / "locale/C.utf8", copy_function=shutil.copyfile, dirs_exist_ok=True)
    executables = {dest / name for name in (*binaries, "tools/bash")}
    for path in (dest, *dest.rglob("*")):
        path.chmod(0o755 if path in executables or path.is_dir() else 0o644)


def _fingerprint() -> str:
    # The libraries that this process has mapped stand for the system's, with no need to run ldd.
    system = re.findall(r"/\S*/(?:libc\.so|libc-|libpython|ld-)\S*", Path("/proc/self/maps").read_text())
    inputs = {Path(__file__), _python(), _bash(), _parser(), *map(Path, system)}
    inputs |= {source for _, source in _package(Path(action_executor.__file__).parent)}
    stats = [(str(path), path.stat()) for path in sorted(inputs) if path.exists()]
    facts = [sys.version, *((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _python() -> Path:
    # A virtual environment may hold a copy, whose relative library path leads nowhere.
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _bash() -> Path:
    if found := shutil.which("bash", path=os.defpath) or shutil.which("bash"):
        return Path(found).resolve()
    raise BundleError("Sandboxes borrow this machine's bash, and there is none. Install bash.")


def _origin(module: str) -> Path:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise BundleError(f"{sys.executable} has no module {module}. Install it, or use another Python.")
    return Path(spec.origin)


def _parser() -> Path:
    folder = _origin("httptools").parent / "parser"
    return next(path for suffix in EXTENSION_SUFFIXES if (path := folder / f"parser{suffix}").exists())


def _extensions() -> Iterator[Path]:
    _origin("_ctypes")  # Missing from a Python that was compiled without libffi.
    for folder in sys.path:
        if Path(folder).name == "lib-dynload":
            for path in Path(folder).glob(f"*{EXTENSION_SUFFIXES[0]}"):
                if _EXTENSIONS.fullmatch(path.name.partition(".")[0]):
                    yield path


def _libraries(programs: list[Path]) -> dict[str, Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found: dict[str, Path] = {}
    for name, path in re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE):
        name = Path(name or path).name
        # The interpreter is listed first, so its choice of a library wins.
        found.setdefault("ld.so" if re.match(r"ld(64)?[-.]", name) else f"lib/{name}", Path(path))
    if "ld.so" not in found:
        raise BundleError(f"ldd finds no loader for {programs[0]}. Use a dynamically linked Python.")
    return found


def _package(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in folder.rglob("*.py"):
        if "test" not in path.relative_to(folder).parts:
            yield str(path.relative_to(folder.parent)), path


def _sources() -> Iterator[tuple[str, Path]]:
    for path in _STDLIB.iterdir():
        if _PACKAGES.fullmatch(path.name):
            yield from _package(path)
        elif path.suffix == ".py" and not _LEFT_OUT.fullmatch(path.stem):
            yield path.name, path
    yield "httptools/parser/errors.py", _parser().with_name("errors.py")
    yield from _package(Path(action_executor.__file__).parent)


def _bytecode(source: Path) -> bytes:
    """A .pyc that stands without its source. The standard library's own are reused, which saves seconds."""
    loader = SourceFileLoader(source.stem, str(source))
    if source.is_relative_to(_STDLIB) and "site-packages" not in source.parts:
        code = loader.get_code(source.stem)
    else:
        code = compile(source.read_bytes(), source.name, "exec", dont_inherit=True, optimize=0)
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def _place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m orchestrator.backends.bundle DEST")
    write(Path(sys.argv[1]))
