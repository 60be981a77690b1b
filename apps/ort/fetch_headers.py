"""Installs conda-forge's onnxruntime-cpp into a folder, since no wheel has the C headers."""

import asyncio
import sys

import rattler

# A plugin loads in the release that it was built against, and in later ones.
PACKAGE = "onnxruntime-cpp ==1.24.2 *_cpu"


async def install(folder: str) -> None:
    gateway = rattler.Gateway()
    (found,) = await gateway.query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    await rattler.install(found[:1], folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
