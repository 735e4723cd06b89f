import pytest

from benchmarks import table
from benchmarks.runner import NAMES, measure


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_runs_at_toy_size(name):
    try:
        rows = measure(name, quick=True)
    except ModuleNotFoundError as error:
        pytest.skip(f"the peer {error.name} is not installed")
    assert table.markdown(rows).count("\n") == len(rows) + 1 > 1
    assert any(f"<!-- {name} -->" in page.read_text("utf-8") for page in table.PAGES)
