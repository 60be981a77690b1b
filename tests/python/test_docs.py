"""The examples in the docs run as they stand, on a small model.onnx from x[batch, 16] to y."""

import re
import shlex
from pathlib import Path

import pytest

import snugrt

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/cli.md",
        "docs/onnx.md",
        "docs/onnxruntime.md",
        "docs/tensorrt.md",
    ],
)
def test_examples_run(page, perceptron, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    perceptron.path.rename("model.onnx")
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    assert blocks
    names = {}
    try:
        for language, code in blocks:
            if language == "python":
                exec(code, names)
                continue
            for line in re.findall(r"^snugrt (.*)", code, re.MULTILINE):
                words = shlex.split(line, comments=True)
                cli(*words, *(["--duration=0"] if words[0] in ("bench", "exec") else []))
    finally:
        snugrt.set_budget(None)


def test_links_between_pages_lead_somewhere():
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!\w+:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
