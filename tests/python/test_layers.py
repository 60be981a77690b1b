"""The check on the direction of includes notices what it is there for."""

import pytest

from tools.check_includes import violations

HEADERS = [
    "src/ir/graph.h",
    "src/ir/graph.fbs",
    "src/ir/scalar_ops.h",
    "src/import/onnx/call.h",
    "apps/server/json.h",
    "apps/server/options.h",
]


@pytest.mark.parametrize(
    ("file", "included", "allowed"),
    [
        ("src/ops/a.cc", '"ir/graph.h"', True),
        ("src/runtime/a.cc", '"ir/graph.h"', False),
        ("src/runtime/a.cc", "<ir/graph.h>", False),
        ("src/runtime/a.cc", '"../ir/graph.h"', False),
        ("src/runtime/a.cc", '"ir/graph_generated.h"', False),
        ("src/cpu/run/a.cc", '"ir/scalar_ops.h"', True),
        ("src/ir/scalar_ops.cc", '"ir/graph.h"', False),
        ("python/src/a.cc", '"ir/scalar_ops.h"', False),
        ("src/import/aten/a.cc", '"import/onnx/call.h"', False),
        ("apps/cli/a.cc", '"../server/options.h"', True),
        ("apps/cli/a.cc", '"../server/json.h"', False),
        ("src/base/a.cc", "<sys/mman.h>", True),
        ("src/memory/a.cc", "<sys/mman.h>", False),
        ("src/unlisted/a.cc", "<vector>", False),
    ],
)
def test_includes_are_judged_by_layer(file, included, allowed, tmp_path):
    for name, text in (dict.fromkeys(HEADERS, "") | {file: f"#include {included}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [line.partition(":")[0] for line in violations(tmp_path)] == ([] if allowed else [file])
