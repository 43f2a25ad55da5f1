"""Weft must agree with TVM on every form that TVM prints."""

import re

import pytest
from case import all_cases
from forms import export
from run_exported import ROOT, run_form


def test_agrees(case, tmp_path):
    export(case, tmp_path)
    modules = [tmp_path / f"{form}.py" for form in case.forms]
    problems = [f"{module}: {problem}" for module in modules if (problem := run_form(module))]
    if problems:
        pytest.fail("\n".join([str(case.program), *problems]), pytrace=False)


def test_every_operator_has_a_case():
    table = ROOT / "docs/operators.md"
    if not table.exists():
        pytest.skip("there is no table of operators")
    operators = set(re.findall(r"^(?:\||-) `(?:R\.)?([\w.]+)", table.read_text(), re.MULTILINE))
    assert operators
    assert operators - {case.name for case in all_cases().values()} == set()
