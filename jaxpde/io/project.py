"""The Python files of one user's model, kept apart from those of every other.

Python has one table of modules and trusts cached bytecode, so a second project, or an edited one, would get
the first one's helpers. A project therefore compiles its own files, and has them in that table only while it
imports. It is a finder in the sense of `importlib`.
"""

import ast
import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxpde.problem.modules import is_installed, is_users

_importing = threading.RLock()


class _Helper(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        """By value, as workers have none of the user's files."""
        return _Helper, (self.__name__,), {k: v for k, v in vars(self).items() if k != "__builtins__"}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, project: "Project"):
        super().__init__(name, file)
        self._project = project

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = _Helper(spec.name)
        module.__file__ = spec.origin
        return module

    def exec_module(self, module: ModuleType) -> None:
        self._project.execute(module)


class _WrapImports(ast.NodeTransformer):
    """Puts import statements in `with __project__.importing():`, since those in functions run later."""

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.stmt:
        tops = [name.partition(".")[0] for name in _names_in(node)]
        if all(top in sys.modules and not is_users(sys.modules[top]) for top in tops):
            return node
        context = _expression("__project__.importing()", node)
        return ast.copy_location(ast.With([ast.withitem(context)], [node]), node)

    visit_ImportFrom = visit_Import

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """The same for a module that is imported by its name."""
        self.generic_visit(node)
        if ast.unparse(node.func) in ("importlib.import_module", "import_module", "__import__"):
            node.func, node.args = _expression("__project__.import_with", node), [node.func, *node.args]
        return node


def _expression(code: str, place: ast.AST) -> ast.expr:
    """Parsed code that a traceback shows at the user's own line."""
    expression = ast.parse(code, mode="eval").body
    for part in ast.walk(expression):
        ast.copy_location(part, place)
    return expression


class Project:
    """Finds and loads the modules in `folders`, and in any folder that those add to `sys.path`."""

    def __init__(self, folders: Sequence[Path]):
        self._folders = list(dict.fromkeys(str(folder.absolute()) for folder in folders))
        self._modules: dict[str, ModuleType] = {}
        self._sources: dict[str, bytes] = {}  # by file, as first read
        self._outer_path: list[str] | None = None
        self._hidden: dict[str, ModuleType] = {}

    def run(self, path: Path) -> ModuleType:
        """The model's own file as a module. Call it while `importing`."""
        importlib.invalidate_caches()
        name = f"jaxpde_model_{path.stem}"
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path.absolute())
        self.execute(module)
        return module

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Within this, the project's modules take the place of any others of the user's with their names."""
        with _importing:
            if self._outer_path is not None:
                self._hide_namesakes()
                yield
                return
            self._outer_path = list(sys.path)
            sys.path[:0] = self._folders
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            self._hide_namesakes()
            sys.modules.update(self._modules)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._modules = {
                    name: sys.modules.pop(name) for name in list(sys.modules) if self._is_loaded_here(name)
                }
                sys.modules.update(self._hidden)
                self._folders = self._own_folders()
                sys.path[:], self._outer_path, self._hidden = self._outer_path, None, {}

    def import_with(
        self, importer: Callable[..., ModuleType], /, *arguments: Any, **keywords: Any
    ) -> ModuleType:
        with self.importing():
            return importer(*arguments, **keywords)

    def files(self, model: Path) -> list[Path]:
        """The helpers that were imported, and those that an import statement in a function may yet need."""
        main = str(model.absolute())
        pending = [(main, ""), *((m.__file__, m.__package__) for m in self._modules.values() if m.__file__)]
        found = set()
        while pending:
            file, package = pending.pop()
            if file not in found and file.endswith(".py"):
                found.add(file)
                for name in _imported_names(self._source(file), package or ""):
                    pending += self._files_on_the_way_to(name)
        return sorted(Path(file) for file in found - {main})

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        is_own = self._is_loaded_here(name.rpartition(".")[0]) if "." in name else self._has(name)
        if spec is None or not is_own or not (spec.origin is None or spec.origin.endswith(".py")):
            return None
        folders = list(spec.submodule_search_locations or ())
        loader = _Loader(name, spec.origin or str(Path(folders[0], "__init__.py")), self)
        own = ModuleSpec(name, loader, origin=spec.origin)
        own.has_location = spec.origin is not None
        own.submodule_search_locations = folders or None
        return own

    def execute(self, module: ModuleType) -> None:
        """Run a module's source, never its cached bytecode. A folder without __init__.py has none."""
        vars(module)["__project__"] = self
        if module.__file__ is not None:
            tree = _WrapImports().visit(ast.parse(self._source(module.__file__), module.__file__))
            exec(compile(tree, module.__file__, "exec", dont_inherit=True), vars(module))

    def _source(self, file: str) -> bytes:
        if file not in self._sources:
            self._sources[file] = Path(file).read_bytes()
        return self._sources[file]

    def _own_folders(self) -> list[str]:
        if self._outer_path is None:
            return self._folders
        # A folder that the model adds may be on the path already, and is then there once more.
        added = list(sys.path)
        for entry in self._outer_path:
            with suppress(ValueError):
                added.remove(entry)
        return list(dict.fromkeys(str(Path(entry).absolute()) for entry in added))

    def _has(self, name: str) -> bool:
        """Whether an import of this top-level name leads into the project."""
        own = PathFinder.find_spec(name, self._own_folders())
        if own is None or name == "jaxpde" or (name in sys.modules and not is_users(sys.modules[name])):
            return False
        # A folder without __init__.py gives way to a library of its name.
        first = PathFinder.find_spec(name, [*self._own_folders(), *sys.path])
        return first is not None and first.origin == own.origin and not is_installed(first.origin or "")

    def _is_loaded_here(self, name: str) -> bool:
        module = sys.modules.get(name)
        return type(module) is _Helper and vars(module).get("__project__") is self

    def _hide_namesakes(self) -> None:
        tops = [name for name, module in list(sys.modules.items()) if "." not in name and is_users(module)]
        for top in tops:
            if top != "__main__" and not self._is_loaded_here(top) and (top in self._modules or self._has(top)):
                for name in [name for name in list(sys.modules) if name.partition(".")[0] == top]:
                    self._hidden[name] = sys.modules.pop(name)

    def _files_on_the_way_to(self, name: str) -> Iterator[tuple[str, str]]:
        """Each file that importing a dotted name would run, with its package."""
        parts, places = name.split("."), self._folders
        if not self._has(parts[0]):
            return
        for count, part in enumerate(parts, start=1):
            if (spec := PathFinder.find_spec(part, places)) is None:
                return
            places = list(spec.submodule_search_locations or ())
            if spec.origin is not None:
                yield spec.origin, ".".join(parts[: count if places else count - 1])


def _names_in(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    origin = "." * node.level + (f"{node.module}." if node.module else "")
    return [origin + alias.name for alias in node.names]


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """A file that is not Python names nothing. It gets its error if it is ever imported."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                with suppress(ImportError):
                    yield from (importlib.util.resolve_name(name, package) for name in _names_in(node))
