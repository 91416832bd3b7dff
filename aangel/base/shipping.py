"""A user's code, packed at the client and unpacked on hosts that do not have it."""

import hashlib
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aangel.base import names
from aangel.base.errors import InputError, JobError

MOST_BYTES = 32 << 20
_KEY = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY-----", re.MULTILINE)
Code = dict[str, Any]
"""`files` has contents by relative path, and `scripts` that path for each script's full one."""

_unpacked: dict[str, Path] = {}


def pack(includes: Iterable[str] = ()) -> Code:
    """The loaded modules and scripts that are not installed, and all that `includes` names."""
    installed = [
        *sysconfig.get_paths().values(),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    installed = [each for each in installed if each != sysconfig.get_path("data")]
    sources, scripts = dict[str, Path](), dict[str, str]()
    for key, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if (
            not isinstance(file, str)
            or file.startswith(tuple(installed))
            or not Path(file).is_file()
        ):
            continue
        name, path = names.module_name(key), Path(file)
        if name.startswith("/"):
            scripts[name] = f"scripts/{len(scripts)}/{path.name}"
            sources[scripts[name]] = path
        elif path.suffix == ".py" and name.partition(".")[0] not in ("aangel", "__mp_main__"):
            place = name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
            sources[f"modules/{place}"] = path
    for path in (Path(each).resolve() for each in includes):
        root = import_root(path)
        for file in [path] if path.is_file() else path.rglob("*"):
            parts = file.relative_to(root).parts
            if file.is_file() and not any(
                part.startswith((".", "__pycache__", "_aangel-")) for part in parts
            ):
                sources["/".join(("modules", *parts))] = file
    if (size := sum(path.stat().st_size for path in sources.values())) > MOST_BYTES:
        raise InputError(
            f"the code to ship has {size >> 20} MB, over {MOST_BYTES >> 20}; install it"
        )
    files = {place: path.read_bytes() for place, path in sorted(sources.items())}
    # An included folder may well hold the cluster's secret.
    files = {place: content for place, content in files.items() if not _KEY.search(content)}
    return {"files": files, "scripts": scripts}


def import_root(path: Path) -> Path:
    """What must be on the search path for a module, a package or a folder of modules."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    return path.parent if path.is_file() or (path / "__init__.py").exists() else path


def digest(code: Code) -> str:
    return hashlib.sha256(repr(sorted(code["files"].items())).encode()).hexdigest()


def unpack(code: Code, parent: Path) -> None:
    """Make the code importable in this process, in place of any that an earlier job shipped."""
    if (mark := digest(code)) not in _unpacked:
        for stale in _unpacked.values():
            sys.path[:] = [each for each in sys.path if not each.startswith(str(stale))]
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(stale)):
                    del sys.modules[name]
        _unpacked.clear()
        folder = _unpacked[mark] = Path(tempfile.mkdtemp(prefix="code-", dir=parent)).resolve()
        for place, content in code["files"].items():
            if not (path := (folder / place).resolve()).is_relative_to(folder):
                raise JobError(f"a shipped file must stay in its folder; got {place}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        sys.path.insert(0, str(folder / "modules"))
    names.SHIPPED.update(
        {path: str(_unpacked[mark] / place) for path, place in code["scripts"].items()}
    )
