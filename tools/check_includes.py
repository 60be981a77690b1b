"""Checks that every #include follows the direction of the layers in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/snugrt"

# Each folder may include itself, the folders listed for it, and whatever those may include.
LAYERS: dict[str, list[str]] = {
    PUBLIC: [],
    "src/base": [PUBLIC],
    "src/sym": ["src/base"],
    "src/ir": ["src/sym"],
    "src/ops": ["src/ir"],
    "src/import": ["src/ops"],
    "src/engine": ["src/sym"],
    "src/memory": ["src/base"],
    "src/runtime": ["src/engine", "src/memory"],
    "src/compiler": ["src/ops", "src/engine"],
    "src/cpu/run": ["src/runtime"],
    "src/cpu/emit": ["src/compiler", "src/cpu/run"],
    "src/cuda/run": ["src/runtime"],
    "src/cuda/emit": ["src/compiler", "src/cuda/run"],
    "src/cuda/kernels": [],
    "src/generate": ["src/runtime"],
    "src/api": ["src/import", "src/cpu/emit", "src/cuda/emit", "src/generate"],
    "src/runtime_only": ["src/api"],
    "apps": [PUBLIC],
    "examples": [PUBLIC],
    "python": [PUBLIC],
}

# Header-only tables that any layer may read, since they bring no code with them.
SHARED_TABLES = {"ir/scalar_ops.h"}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SUFFIXES = {".h", ".cc", ".cuh", ".cu"}


def layer_of(path: Path) -> str | None:
    return next((layer for layer in LAYERS if path.is_relative_to(layer)), None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, LAYERS[layer]))


def violations(root: Path) -> Iterator[str]:
    tops = {Path(layer).parts[0] for layer in LAYERS}
    for file in sorted(f for top in tops for f in (root / top).rglob("*") if f.suffix in SUFFIXES):
        name = file.relative_to(root)
        layer = layer_of(name)
        if layer is None:
            yield f"{name}: is in no layer; add its folder to tools/check_includes.py"
            continue
        included_files = set(INCLUDE.findall(file.read_text()))
        for included in sorted(included_files - SHARED_TABLES):
            for base in (file.parent, root / "src", root / "include"):
                target = (base / included).resolve()
                if target.is_file():
                    if layer_of(target.relative_to(root)) not in reachable(layer):
                        yield f"{name}: {layer} may not include {included}"
                    break


if __name__ == "__main__":
    found = list(violations(Path(__file__).resolve().parent.parent))
    print("\n".join(found) or "includes: all follow the layers")
    sys.exit(bool(found))
