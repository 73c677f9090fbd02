"""What a package's source shows of its shape. Each `find_*` lists the breaches of one rule, as sentences."""

import ast
import graphlib
from collections import defaultdict
from dataclasses import dataclass

NAMED_TUPLES_OWN = {"_asdict", "_fields", "_make", "_replace"}


@dataclass(frozen=True)
class Module:
    name: str  # dotted, without the package's own name, whose `__init__.py` is ""
    tree: ast.Module

    @property
    def layer(self):
        return self.name.partition(".")[0] or "__init__"

    def nodes(self, *kinds):
        return (node for node in ast.walk(self.tree) if isinstance(node, kinds))


def read_modules(folder):
    modules = {}
    for file in sorted(folder.rglob("*.py*")):
        parts = file.relative_to(folder).with_suffix("").parts
        if file.suffix in (".py", ".pyi") and "starter" not in parts:  # a user's program
            name = ".".join(part for part in parts if part != "__init__")
            modules[name] = Module(name, ast.parse(file.read_text()))
    return modules


def imports(module, modules):
    """The module and the member of each import from the package. Those in functions and for types count too."""
    for node in module.nodes(ast.Import, ast.ImportFrom):
        assert not getattr(node, "level", 0), f"{module.name} has a relative import"
        for alias in node.names:
            top, _, path = (f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name).partition(".")
            if top == "shm_replay":
                parent, _, member = path.rpartition(".")
                yield (modules[path], "") if path in modules else (modules[parent], member)


def find_upward_imports(modules, depth):
    return {
        f"{module.name} imports {other.layer}"
        for module in modules.values()
        for other, _ in imports(module, modules)
        if other.layer != module.layer and depth[other.layer] <= depth[module.layer]
    }


def find_cycles(modules):
    graph = {name: {other.name for other, _ in imports(module, modules)} for name, module in modules.items()}
    cycles = set()
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return cycles
        except graphlib.CycleError as error:
            cycle = error.args[1]
            cycles.add(f"{' and '.join(sorted(cycle[1:]))} import each other")
            graph[cycle[1]].remove(cycle[0])


def find_uses_of_the_core(modules):
    """By import, or by way of a module that has imported it."""
    return {
        f"{module.name} uses the core"
        for module in modules.values()
        if module.layer not in ("replay", "shm", "_core")
        if any(other.layer == "_core" or member == "native" for other, member in imports(module, modules))
        or any(node.attr == "native" for node in module.nodes(ast.Attribute))
    }


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLES_OWN


def is_self(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def private_definitions(module):
    for scope in (module.tree, *module.nodes(ast.ClassDef)):
        for statement in scope.body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                yield statement.name
            else:
                yield from (node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and _is_set(node))
    yield from (node.attr for node in module.nodes(ast.Attribute) if is_self(node.value) and _is_set(node))


def _is_set(node):
    return isinstance(node.ctx, ast.Store)


def attribute_uses(module):
    """The object and the name in each `x.name` and `getattr(x, "name")`."""
    yield from ((node.value, node.attr) for node in module.nodes(ast.Attribute))
    for call in module.nodes(ast.Call):
        if ast.unparse(call.func) in ("getattr", "setattr", "hasattr") and isinstance(call.args[1], ast.Constant):
            yield call.args[0], call.args[1].value


def find_private_uses(modules, depth):
    """Types are not known here. So `x._name` is refused wherever a lower layer has a `_name`, unless x is self."""
    owners = defaultdict(set)
    for module in modules.values():
        for name in filter(is_private, private_definitions(module)):
            owners[name].add("replay" if module.layer == "_core" else module.layer)  # replay/ subclasses its types
    found = set()
    for module in modules.values():
        for other, member in imports(module, modules):
            if other.layer != module.layer and any(map(is_private, [*other.name.split(".")[1:], member])):
                found.add(f"{module.name} imports {other.name}.{member}".rstrip("."))
        for subject, name in attribute_uses(module):
            others = owners[name] - {module.layer}
            if module.layer in owners[name]:
                others = set() if is_self(subject) else {each for each in others if depth[each] > depth[module.layer]}
            if others:
                found.add(f"{module.name} uses {name} of {' or '.join(sorted(others))}")
    return found


def find_namesakes(modules):
    """Within a folder, a plural is the same name. A command's file, and a subclass of the core's type, take theirs."""
    places = defaultdict(set)
    classes = (node for module in modules.values() for node in module.nodes(ast.ClassDef))
    bases = {node.name: list(map(ast.unparse, node.bases)) for node in classes if node.bases}

    def ancestors(name):
        return {each for base in bases.get(name, ()) if base != name for each in (base, *ancestors(base))}

    for module in modules.values():
        folder, _, name = module.name.rpartition(".")
        places[folder, name.removesuffix("s")].add(module.name)
        if not (folder == "cli" and any(node.name == "command" for node in module.nodes(ast.FunctionDef))):
            places["module", name].add(module.name)
        for node in module.nodes(ast.ClassDef):
            if not (node.bases and f"native.{node.name}" in ancestors(node.name)):
                places["class", node.name.lstrip("_")].add(f"{module.name}.{node.name}")
    return {f"{' and '.join(sorted(names))} have one name" for names in places.values() if len(names) > 1}
