import os
from pathlib import Path

import jax
import pytest

import bellflow
from tasks import QUICK, Slider


@pytest.fixture(scope="session", autouse=True)
def _share_compiled_code_with_subprocesses(tmp_path_factory):
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", cache)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def slider_agent(tmp_path_factory):
    """A controller that has learned to bring the slider to 0."""
    out = tmp_path_factory.mktemp("slider")
    return bellflow.train(Slider(), steps=800, out=out, simulator=True, **QUICK)
