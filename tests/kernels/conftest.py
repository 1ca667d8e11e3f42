from importlib import import_module

import pytest

from gaussx._core.simd import list_usable_instruction_sets


@pytest.fixture(params=list_usable_instruction_sets(), scope="session")
def kernels(request):
    return import_module(f"gaussx._kernels_{request.param}")
