"""Checks that every #include follows the direction of the layers in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/snugrt"

# A layer is a folder, or a header with its source file. It may include itself, the layers listed
# for it, and whatever those may include. A file belongs to the narrowest layer that holds it.
LAYERS: dict[str, list[str]] = {
    PUBLIC: [],
    "src/base": [PUBLIC],
    "src/sym": ["src/base"],
    # These two serve the runtime as well, which must link without the rest of their folders.
    "src/ir/scalar_ops": ["src/base"],
    "src/ops/host_functions": ["src/base"],
    "src/ir": ["src/sym", "src/ir/scalar_ops"],
    "src/ops": ["src/ir", "src/ops/host_functions"],
    "src/import/aten": ["src/ops"],
    "src/import/hf": ["src/ops"],
    "src/import/onnx": ["src/ops"],
    "src/engine": ["src/sym"],
    "src/memory": ["src/base"],
    "src/runtime": ["src/engine", "src/memory"],
    "src/compiler": ["src/ops", "src/engine"],
    "src/cpu/run": ["src/runtime", "src/ir/scalar_ops"],
    "src/cpu/emit": ["src/compiler", "src/cpu/run"],
    "src/cuda/run": ["src/runtime"],
    "src/cuda/emit": ["src/compiler", "src/cuda/run"],
    "src/cuda/kernels": [],
    "src/generate": ["src/runtime"],
    "src/api": [
        "src/import/aten",
        "src/import/hf",
        "src/import/onnx",
        "src/cpu/emit",
        "src/cuda/emit",
        "src/generate",
    ],
    "src/runtime_only": ["src/api"],
    "apps/common": [PUBLIC],
    "apps/server/options": [PUBLIC],
    "apps/server": ["apps/common", "apps/server/options"],
    "apps/cli": ["apps/common", "apps/server/options"],
    "apps/ort": ["apps/common"],
    "apps/sentencepiece": [PUBLIC],
    "examples": [PUBLIC],
    "python": [PUBLIC],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
OS_HEADER = re.compile(r"(sys|linux)/.*|(dlfcn|fcntl|malloc|pthread|sched|unistd)\.h")
GENERATED = re.compile(r"_generated\.(h|inc)$")
SUFFIXES = {".h", ".cc", ".cuh", ".cu"}


def layer_of(path: Path) -> str | None:
    holders = (layer for layer in LAYERS if path.with_suffix("").is_relative_to(layer))
    return max(holders, key=len, default=None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, LAYERS[layer]))


def _resolve(root: Path, file: Path, included: str) -> Path | None:
    """The project's file that is meant; for a generated header, its FlatBuffers schema."""
    name = GENERATED.sub(".fbs", included)
    candidates = ((base / name).resolve() for base in (file.parent, root / "src", root / "include"))
    return next((path.relative_to(root) for path in candidates if path.is_file()), None)


def violations(root: Path) -> Iterator[str]:
    tops = {Path(layer).parts[0] for layer in LAYERS}
    for file in sorted(f for top in tops for f in (root / top).rglob("*") if f.suffix in SUFFIXES):
        name = file.relative_to(root)
        layer = layer_of(name)
        if layer is None:
            yield f"{name}: is in no layer; add its folder to tools/check_includes.py"
            continue
        for included in sorted(set(INCLUDE.findall(file.read_text()))):
            target = _resolve(root, file, included)
            if target and layer_of(target) not in reachable(layer):
                yield f"{name}: {layer} may not include {included}"
            if OS_HEADER.fullmatch(included) and layer.startswith("src/") and layer != "src/base":
                yield f"{name}: calls of the OS, as through {included}, belong in src/base"


if __name__ == "__main__":
    found = list(violations(Path(__file__).resolve().parent.parent))
    print("\n".join(found) or "includes: all follow the layers")
    sys.exit(bool(found))
