"""Object files of compiled kernels: where they are kept, when they are stale, how they load."""

import atexit
import fcntl
import functools
import hashlib
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aangel.base.children import start_module
from aangel.base.errors import JobError
from aangel.base.names import module_name
from aangel.base.threads import available_cpus

_TOOLCHAIN = (
    "arrays.py",
    "compiler.py",
    "entry.py",
    "kernel.py",
    "lowering.py",
    "simd_lowering.py",
)
_engines: list[Any] = []  # Machine code lives as long as the engine that linked it.


def load(modules: dict[str, int], callees: set[str]) -> dict[str, Callable[[str], int]]:
    """For each module, a function from a symbol to its address in this process.

    `modules` has the number of variants in each, and `callees` names those that have helpers.
    """
    paths = {module: folder() / f"{module}-{_fingerprint(module, callees)}.o" for module in modules}
    images = {module: _read(path) for module, path in paths.items()}
    if not all(images.values()):
        with (folder() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # With the slowest first, the compilers end at about one time.
            order = sorted(modules, key=lambda module: -modules[module] * len(_source(module)))
            _compile({module: paths[module] for module in order if not _read(paths[module])})
        images = {module: _read(path) for module, path in paths.items()}
    return {module: _link(image) for module, image in images.items()}


def supply(path: Path, make: Callable[[], bytes]) -> None:
    """Store an object file, unless another process has it in hand or has done so."""
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        file.seek(0)
        if not _whole(file.read()):
            image = make()
            file.truncate(0)
            file.write(image + zlib.crc32(image).to_bytes(4))


@functools.cache
def folder() -> Path:
    """The first usable cache folder. It holds code that we run, so it must be the user's own."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for candidate in (
        Path(os.environ.get("AANGEL_CACHE") or Path(home, "aangel")),
        Path(tempfile.gettempdir(), f"aangel-cache-{os.getuid()}"),
    ):
        try:
            candidate.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        if candidate.lstat().st_uid == os.getuid() and os.access(candidate, os.W_OK):
            return candidate.resolve()
    private = tempfile.mkdtemp(prefix="aangel-cache-")
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    return Path(private)


def target_machine(**tuning: Any) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        reloc="static" if target.name.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
        **tuning,
    )


@functools.cache
def _platform() -> bytes:
    import llvmlite
    import llvmlite.binding as llvm

    facts = (llvmlite.__version__, sys.implementation.cache_tag, object.__basicsize__)
    cpu = (llvm.get_process_triple(), llvm.get_host_cpu_features().flatten())
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _TOOLCHAIN)
    return hashlib.sha256(repr((facts, cpu)).encode() + sources).digest()


def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


def _fingerprint(module: str, callees: set[str]) -> str:
    """Covers the module, the modules of the helpers it can reach, and the constants they see."""
    digest = hashlib.sha256(_platform())
    pending = [module]
    for name in pending:
        digest.update(_source(name))
        for label, value in vars(sys.modules[name]).items():
            if label.isupper() and isinstance(value, int | float):
                digest.update(repr(value).encode())
            elif inspect.isfunction(value) or inspect.ismodule(value):
                home = value.__name__ if inspect.ismodule(value) else value.__module__
                if home in callees and home not in pending:
                    pending.append(home)
    return digest.hexdigest()[:20]


def _read(path: Path) -> bytes:
    """The object file, or nothing if it is absent, half written or damaged."""
    try:
        return _whole(path.read_bytes())
    except FileNotFoundError:
        return b""


def _whole(content: bytes) -> bytes:
    return content[:-4] if zlib.crc32(content[:-4]).to_bytes(4) == content[-4:] else b""


def _compile(paths: dict[str, Path]) -> None:
    """Each child takes the next module that no other has."""
    if not paths:
        return
    print("aangel: compiling kernels for this machine; this happens once", file=sys.stderr)
    jobs = [word for module, path in paths.items() for word in (module_name(module), str(path))]
    # Our own pipeline optimises each module once; numba would do it again for every helper.
    settings = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": "0"}
    children = [
        start_module("aangel.base.compiler", jobs, settings, stderr=subprocess.PIPE)
        for _ in range(min(available_cpus(), len(paths)))
    ]
    failures = []
    try:
        for child in children:
            assert child.stderr is not None
            output = child.stderr.read().decode(errors="replace")
            if child.wait():
                failures.append(output)
    finally:
        for child in children:
            with child:
                child.kill()
    failures += [f"another process holds {path}" for path in paths.values() if not _read(path)]
    if failures:
        raise JobError(f"compiling kernels failed:\n{failures[0]}")


def _link(image: bytes) -> Callable[[str], int]:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(image))
    engine.finalize_object()
    _engines.append(engine)
    address_of: Callable[[str], int] = engine.get_function_address
    return address_of
