import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import sievegrad as sg
from numpy.testing import assert_array_equal

ROOT = Path(__file__).parents[2]

# What SciPy cannot read, or reads wrongly.
TRUE_VALUES = {
    "fortran_exponents.mtx": [[150, 0], [-0.025, 3]],
    "vector_array.mtx": [[101], [202], [0], [404]],
    "vector_coordinate.mtx": [[101], [202], [0], [404]],
}


def written_out(loaded):
    return (loaded.to_dense() if isinstance(loaded, sg.SparseTensor) else loaded).numpy()


def files(data, *kinds):
    found = [path for kind in kinds for path in (data / "mmformat" / kind).rglob("*.mtx*")]
    assert found
    return found


def by_scipy(path, scratch):
    """SciPy's reading, after rewriting the two forms that it refuses."""
    if path.suffix == ".mtx":
        lines = path.read_text().splitlines()
        if " vector " in lines[0]:
            rows = [line.split() for line in lines if not line.startswith("%")]
            lines = [lines[0].replace("vector", "matrix")]
            lines += [" ".join([row[0], "1", *row[1:]]) for row in rows]
        path = scratch / path.name
        path.write_text("\n".join(lines) + "\n")
    matrix = scipy.io.mmread(path, spmatrix=False)
    return matrix.toarray() if sp.issparse(matrix) else matrix


def test_valid_and_borderline_files_load_rightly_or_are_refused_by_name(data, tmp_path):
    for path in files(data, "valid", "spellings", "borderline"):
        if b"complex" in path.read_bytes().splitlines()[0].lower():
            cause = "complex values"
        elif re.search(r"gt_(int64|float)|longdouble", path.name):
            cause = "range|not a size|not from 1"
        else:
            expected = TRUE_VALUES.get(path.name) or by_scipy(path, tmp_path)
            assert_array_equal(written_out(sg.load(path)), expected, err_msg=str(path))
            continue
        with pytest.raises(ValueError, match=cause):
            sg.load(path)


def test_invalid_files_are_refused_with_their_name_and_line(data):
    for path in files(data, "invalid"):
        with pytest.raises(ValueError, match=re.escape(path.name) + r", line \d+: "):
            sg.load(path)


@pytest.mark.parametrize("name", ["bcsstk16", "memplus", "lp_ken_18", "rajat01", "usroads"])
def test_real_matrices_load_as_in_scipy(name, data):
    path = data / "suitesparse" / f"{name}.mtx.gz"
    ours, theirs = sg.load(path).to_csr().to_scipy(), scipy.io.mmread(path).tocsr()
    for part in "indptr", "indices", "data":
        assert np.array_equal(getattr(ours, part), getattr(theirs, part))


def test_unreadable_files_raise_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.mtx"):
        sg.load(tmp_path / "missing.mtx")
    (tmp_path / "fake.mtx.gz").write_text("this is not gzip")
    with pytest.raises(OSError, match=r"fake\.mtx\.gz"):
        sg.load(tmp_path / "fake.mtx.gz")


def test_the_example_learns_cora(data):
    command = [sys.executable, ROOT / "examples" / "gcn.py", data / "graphs" / "cora"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(printed.removeprefix("test accuracy ").removesuffix("%\n")) > 79


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_documented_python_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
