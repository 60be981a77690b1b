"""Prints docs/operators.md from the operators that the installed SnugRT registers."""

import textwrap
from collections.abc import Iterable

import onnx

import snugrt

INTRODUCTION = """\
# ONNX operators

`python tools/operator_table.py > docs/operators.md` writes this page from the code. Each supported operator runs on
every device. An attribute or input that is not implemented is refused by name. See also [ONNX models](onnx.md).
"""


def _section(title: str, names: Iterable[str]) -> str:
    names = sorted(names)
    return f"\n## {title} ({len(names)})\n\n{textwrap.fill(', '.join(names), 120)}\n"


def page(supported: list[str]) -> str:
    domains: dict[str, set[str]] = {}
    for qualified in supported:
        domain, _, name = qualified.rpartition(".")
        domains.setdefault(domain, set()).add(name)
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    sections = [_section(f"`{d}`" if d else "Standard", domains[d]) for d in sorted(domains)]
    return "".join([INTRODUCTION, *sections, _section("Not supported", standard - domains[""])])


if __name__ == "__main__":
    print(page(snugrt.supported_ops()), end="")
