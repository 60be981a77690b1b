"""Runs clang-tidy on the C++ files of a finished build: `tidy.py BUILD_FOLDER [PATH...]`.

A file that passed is not checked again until the build recompiles it or the checks change.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")
FINDING_START = re.compile(r"^(?=\S.*: (?:error|warning): )", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    source: Path
    compiled: Path

    @property
    def stamp(self) -> Path:
        return self.compiled.with_suffix(".tidy")

    def has_passed(self) -> bool:
        causes = (self.source, self.compiled, ROOT / ".clang-tidy", CLANG_TIDY)
        if not (self.stamp.exists() and self.compiled.exists()):
            return False
        return all(cause.stat().st_mtime < self.stamp.stat().st_mtime for cause in causes)

    def findings(self, build: Path) -> list[str]:
        command: list[str | Path] = [CLANG_TIDY, "--quiet", "-p", build, self.source]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode:
            return FINDING_START.split(run.stdout)[1:] or [run.stdout + run.stderr]
        if self.compiled.exists():
            self.stamp.touch()
        return []


def units_under(roots: list[Path], build: Path) -> list[Unit]:
    """Leaves out generated files and those of dependencies."""
    commands = json.loads((build / "compile_commands.json").read_text())
    compiled = {Path(command["file"]).resolve(): build / command["output"] for command in commands}
    return [
        Unit(source, compiled[source])
        for source in sorted(compiled)
        if any(map(source.is_relative_to, roots))
        and not source.is_relative_to(build)
        and "site-packages" not in source.parts
    ]


def main() -> int:
    build, *roots = (Path(argument).resolve() for argument in sys.argv[1:])
    units = units_under(roots or [ROOT], build)
    due = [unit for unit in units if not unit.has_passed()]
    seen: set[str] = set()  # A header's findings come from every file that includes it.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(lambda unit: unit.findings(build), due):
            print(*(text for text in findings if text not in seen), sep="", end="", flush=True)
            seen.update(findings)
    print(f"clang-tidy: {len(units)} files, {len(due)} checked afresh, {len(seen)} findings")
    return 1 if seen or not units else 0


if __name__ == "__main__":
    sys.exit(main())
