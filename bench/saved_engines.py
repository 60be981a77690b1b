"""What the `snugrt` executable takes to build an engine, and to load and run it."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bench.models import shape_flags
from bench.processes import export_all
from bench.table import print_table
from bench.workloads import WORKLOADS, Workload

TUNING_SECONDS = 5
CUDA_LIBRARY = re.compile(r"/(lib(?:cu|nv|nccl)[\w-]*)\.so")


def _command(verb: str, file: Path, workload: Workload, device: str) -> list[str]:
    shapes = shape_flags(dict.fromkeys(workload.model.signature.inputs, workload.shape))
    return ["snugrt", verb, str(file), "--json", "--no-cache", f"--device={device}", *shapes]


def _build_seconds(workload: Workload, device: str, engine: Path) -> float:
    command = _command("build", workload.model.onnx(), workload, device)
    start = time.perf_counter()
    subprocess.check_output([*command, f"--tune={TUNING_SECONDS}", f"--output={engine}"])
    return time.perf_counter() - start


def _load_and_run(workload: Workload, device: str, engine: Path) -> list[str]:
    command = [*_command("bench", engine, workload, device), "--duration=0.3"]
    peak_kib, libraries = 0, set()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(ProcessLookupError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
                libraries |= {*CUDA_LIBRARY.findall(Path(f"/proc/{process.pid}/maps").read_text())}
            time.sleep(0.02)
        report = json.loads(process.communicate()[0])
    load = next(stage["seconds"] for stage in report["stages"] if stage["name"] == "load")
    return [f"{load:.3f}", f"{peak_kib / 1024:.0f}", ", ".join(sorted(libraries)) or "none"]


def saved_engines(device: str, jobs: int) -> None:
    """Cold builds with tuning, then `snugrt bench` on each saved engine."""
    workloads = [workload for workload in WORKLOADS[device] if workload.shape[0] == 1]
    export_all([workload.model for workload in workloads], jobs)
    with tempfile.TemporaryDirectory() as folder:
        engines = {w: Path(folder, f"{w.name}.snug") for w in workloads}
        with ThreadPoolExecutor(jobs) as pool:
            builds = {w: pool.submit(_build_seconds, w, device, engines[w]) for w in workloads}
        rows = [
            [w.name, f"{builds[w].result():.1f}", *_load_and_run(w, device, engines[w])]
            for w in workloads
        ]
    print_table(["Workload", "Build s", "Load s", "Peak host RSS", "CUDA libraries"], rows)
