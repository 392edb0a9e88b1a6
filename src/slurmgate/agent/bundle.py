"""The agent's modules compiled into one file. Looking for each on the share would cost more than running it.

Python 3.6 must be able to import this file. A node with another Python than the driver's uses the sources.
"""

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType

# Bytecode may change between the prereleases of one version.
NAME = f"__pycache__/bundle.{sys.implementation.cache_tag}-{sys.version_info[3]}{sys.version_info[4]}.bin"
_PACKAGE_FILE = "/__init__.py"


def pack(codes: "Mapping[str, CodeType]") -> bytes:
    """From each file's code: a table of each module's file and distance from the end, and then the code."""
    table, parts, size = {}, [], 0
    for file, code in codes.items():
        parts.append(marshal.dumps(code))
        size += len(parts[-1])
        table[file.replace(_PACKAGE_FILE, ".py")[:-3].replace("/", ".")] = file, size
    return b"".join([marshal.dumps(table), *reversed(parts)])


def use(package: str, folder: str) -> None:
    try:
        with open(f"{folder}/{NAME}", "rb", buffering=0) as file:
            sys.meta_path.insert(0, _Importer(package, folder, file.read()))
    except (OSError, EOFError, ValueError):
        pass


class _Importer:
    def __init__(self, package: str, folder: str, packed: bytes) -> None:
        self._folder, self._packed = folder, memoryview(packed)
        self._table = {f"{package}.{name}": entry for name, entry in marshal.loads(packed).items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self._table:
            return None
        file = f"{self._folder}/{self._table[name][0]}"
        spec: ModuleSpec = type(__spec__)(name, self, origin=file)  # type: ignore[arg-type]
        spec.has_location = True
        if file.endswith(_PACKAGE_FILE):
            spec.submodule_search_locations = [file.rpartition("/")[0]]
        return spec

    def create_module(self, spec: object) -> None:
        """The usual one will do."""

    def exec_module(self, module: "ModuleType") -> None:
        code = marshal.loads(self._packed[-self._table[module.__name__][1] :])
        __import__("_imp")._fix_co_filename(code, module.__file__)  # as importlib does, for tracebacks
        exec(code, vars(module))
