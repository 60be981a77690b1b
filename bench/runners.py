"""SnugRT and its peers behind one interface. Each imports its library only when it is built."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from bench.models import Arrays, Model


@dataclass(frozen=True)
class Runner:
    """A model bound to inputs that are already on the device."""

    launch: Callable[[], Iterable[Any]]
    wait: Callable[[], object] = lambda: None
    to_numpy: Callable[[Any], NDArray[Any]] = lambda array: array

    def run(self) -> Iterable[Any]:
        """One timed call: from launch until the outputs are complete on the device."""
        outputs = self.launch()
        self.wait()
        return outputs

    def outputs(self) -> list[NDArray[Any]]:
        return [self.to_numpy(output) for output in self.run()]


def _on_gpu(launch: Callable[[], Iterable[Any]]) -> Runner:
    import torch

    return Runner(launch, torch.cuda.current_stream().synchronize, lambda x: x.cpu().numpy())


def _with_fixed_shapes(model: Model, inputs: Arrays) -> bytes:
    import onnx

    fixed = onnx.load(model.onnx())
    del fixed.graph.value_info[:]
    for port in fixed.graph.input:
        extents = port.type.tensor_type.shape.dim
        for extent, size in zip(extents, inputs[port.name].shape, strict=True):
            extent.dim_value = size
    for port in fixed.graph.output:
        port.type.tensor_type.ClearField("shape")
    return bytes(fixed.SerializeToString())


def snugrt(model: Model, inputs: Arrays, device: str, *, static: bool = False) -> Runner:
    import snugrt

    shapes = {name: array.shape for name, array in inputs.items()}
    source = _with_fixed_shapes(model, inputs) if static else model.onnx()
    engine = snugrt.compile(source, device=device, shapes=shapes)
    if device == "cpu":
        return Runner(lambda: engine.run(inputs).values())
    import torch

    tensors = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
    return _on_gpu(lambda: engine.run(tensors).values())


def onnxruntime_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnxruntime(model: Model, inputs: Arrays, device: str) -> Runner:
    session = onnxruntime_session(model.onnx())
    return Runner(lambda: session.run(None, inputs))


def _as_cuda_graph(launch: Callable[[], Iterable[Any]]) -> Callable[[], Iterable[Any]]:
    import torch

    for _ in range(3):  # Lazy initialisation and autotuning cannot be captured.
        launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = launch()

    def replay(keep_alive: object = launch) -> Iterable[Any]:
        graph.replay()
        return outputs

    return replay


def pytorch(
    model: Model,
    inputs: Arrays,
    device: str,
    *,
    mode: str | None = None,
    graph: bool = False,
    exact: bool = False,
) -> Runner:
    """`mode` is torch.compile's, or None for eager. `exact` computes in strict float32."""
    import torch

    from bench import networks

    networks.drop_empty_masks()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = not exact
    torch.backends.cudnn.allow_tf32 = not exact
    # Rounding comes first, so that the reference has the very weights and inputs of the others.
    network = networks.build(model).to(torch.float16 if model.half else torch.float32)
    network = network.to(device, memory_format=torch.channels_last)
    tensors = [torch.from_numpy(array).to(device) for array in inputs.values()]
    tensors = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors]
    if exact:
        network = network.float()
        tensors = [x.float() if x.is_floating_point() else x for x in tensors]
    if mode:
        import torch._inductor.config

        torch._inductor.config.freezing = True
        network = torch.compile(network, mode=mode, dynamic=False)
    launch = partial(network, *tensors)
    return _on_gpu(_as_cuda_graph(launch) if graph else launch)


Factory = Callable[[Model, Arrays, str], Runner]

OURS: dict[str, Factory] = {"snugrt": snugrt, "snugrt-static": partial(snugrt, static=True)}
PEERS: dict[str, dict[str, Factory]] = {
    "cpu": {"onnxruntime": onnxruntime},
    "cuda": {
        "eager": pytorch,
        "eager-graph": partial(pytorch, graph=True),
        "compile": partial(pytorch, mode="default"),
        "compile-graph": partial(pytorch, mode="default", graph=True),
        "max-autotune": partial(pytorch, mode="max-autotune-no-cudagraphs", graph=True),
    },
}
DEFAULT_PEERS = {"cpu": ["onnxruntime"], "cuda": ["eager", "eager-graph", "compile-graph"]}
REFERENCE: dict[str, Factory] = {"cpu": onnxruntime, "cuda": partial(pytorch, exact=True)}


def factory(name: str, device: str) -> Factory:
    return (OURS | PEERS[device])[name]


def import_library(name: str) -> None:
    """Loads a runner's library ahead of time, so that it does not count as a model's memory."""
    library = name.partition("-")[0]
    importlib.import_module(library if library in ("snugrt", "onnxruntime") else "torch")
