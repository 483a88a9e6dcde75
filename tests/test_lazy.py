import ast
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import airflow_pipeplugin


@pytest.fixture(params=["airflow_pipeplugin", "airflow_pipeplugin.state"])
def package(request):
    return import_module(request.param)


def test_type_checkers_and_programs_see_the_same_names(package):
    stub = ast.parse(Path(package.__file__).with_suffix(".pyi").read_text())
    typed = {alias.asname: (line.module, alias.name) for line in stub.body for alias in line.names}
    assert sorted(typed) == package.__all__
    assert set(typed) <= set(dir(package))
    for public, (home, name) in typed.items():
        assert getattr(package, public) is getattr(import_module(home), name)


def test_an_unknown_name_is_an_attribute_error(package):
    with pytest.raises(AttributeError, match="has no attribute 'Jobs'"):
        _ = package.Jobs


@pytest.mark.parametrize("name", airflow_pipeplugin.__all__)
def test_public_signatures_can_be_read(name):
    value = getattr(airflow_pipeplugin, name)
    for function in filter(inspect.isfunction, [value, *vars(value).values()]):
        assert isinstance(inspect.signature(function), inspect.Signature)
