"""Runs clang-tidy on the project's C++ files, in parallel: `tidy.py BUILD_FOLDER [PATH...]`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def compiled_sources(build: Path, roots: list[Path]) -> list[Path]:
    """The build's files under `roots`, without generated ones and those of dependencies."""
    commands = json.loads((build / "compile_commands.json").read_text())
    files = {Path(command["file"]).resolve() for command in commands}
    return sorted(
        file
        for file in files
        if any(map(file.is_relative_to, roots))
        and not file.is_relative_to(build)
        and "site-packages" not in file.parts
    )


def main() -> int:
    build, *roots = (Path(argument).resolve() for argument in sys.argv[1:])
    sources = compiled_sources(build, roots or [Path.cwd()])
    tidy = Path(sys.executable).with_name("clang-tidy")

    def passes(source: Path) -> bool:
        run = subprocess.run([tidy, "--quiet", "-p", build, source], capture_output=True, text=True)
        if run.returncode:
            print(run.stdout, run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, sources)).count(False)
    print(f"clang-tidy: {len(sources)} files, {failures} with findings")
    return 1 if failures or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
