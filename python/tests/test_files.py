import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse as sp
import sievegrad as sg
from numpy.testing import assert_array_equal

ROOT = Path(__file__).parents[2]

# What SciPy cannot read, or reads wrongly.
TRUE_VALUES = {
    "fortran_exponents.mtx": [[150, 0], [-0.025, 3]],
    "vector_array.mtx": [101, 202, 0, 404],
    "vector_coordinate.mtx": [101, 202, 0, 404],
}


def written_out(loaded):
    return loaded.to_dense().numpy()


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
            loaded = written_out(sg.load(path))
            expected = np.ravel(expected) if path.name.startswith("vector") else expected
            assert_array_equal(loaded, expected, err_msg=str(path))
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


@pytest.mark.parametrize("compressed", [False, True])
def test_scipys_archives_load(compressed, rng, tmp_path):
    matrix, path = sp.random_array((6, 8), density=0.3, rng=rng), tmp_path / "a.npz"
    formats = [matrix.asformat(name) for name in ("coo", "csr", "csc", "dia")]
    others = [matrix.tobsr((2, 4)), matrix.reshape((2, 3, 8)), sp.csr_matrix(matrix > 0.5)]
    for saved in *formats, *others, sp.csr_array(np.array([0, 3, 0], "uint8")):
        sp.save_npz(path, saved, compressed)
        assert_array_equal(written_out(sg.load(path)), saved.toarray())
    np.savez(path, format="coo", shape=matrix.shape, data=matrix.data, coords=matrix.coords)
    assert_array_equal(written_out(sg.load(path)), matrix.toarray())


def test_scipy_and_numpy_read_what_is_saved(tmp_path):
    a = sg.random((8, 8), 0.1, seed=0)
    for saved in a, a + a.T, a - a.T, a.to_csc(), a.to_bsr(2), a.to_bsr(3), a.to_nm(4, 4):
        for name, read in [
            ("a.npz", lambda path: sp.load_npz(path).toarray()),
            ("a.mtx.gz", lambda path: scipy.io.mmread(path).toarray()),
            ("a.mtx.bz2", lambda path: scipy.io.mmread(path).toarray()),
            ("a.npy", np.load),
        ]:
            sg.save(tmp_path / name, saved)
            assert_array_equal(read(tmp_path / name), written_out(saved), strict=True)
    sg.save(tmp_path / "a.npz", a.reshape(2, 4, 8))
    assert_array_equal(sp.load_npz(tmp_path / "a.npz").toarray().ravel(), written_out(a).ravel())


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", "u2", "u4", ">u8", "f2", ">f4", "f8"])
def test_numpys_arrays_load_in_any_order_and_byte_order(dtype, tmp_path):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for saved in array, array.T, array[1, 2, 3], array[:0]:
        np.save(tmp_path / "a.npy", saved)
        assert_array_equal(sg.load(tmp_path / "a.npy").numpy(), saved)
    np.savez(tmp_path / "a.npz", first=array, second=array.T)
    assert sg.load(tmp_path / "a.npz")["second"].tolist() == array.T.tolist()


@pytest.mark.parametrize(
    ("array", "cause"),
    [([1j], "complex"), ([{}], "pickled"), (["a"], "U1"), (np.array([2**63], "u8"), "int64")],
)
def test_arrays_that_make_no_tensor_are_refused_by_name(array, cause, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=rf"a\.npy: .*{cause}"):
        sg.load(tmp_path / "a.npy")


def test_safetensors_files_are_those_of_the_safetensors_package(tmp_path):
    path, a = tmp_path / "a.safetensors", sg.eye(2, 3, dtype="float16")
    sg.save(path, {"a": a, "odd": np.ones(3, bool), "b": np.arange(3.0)})
    arrays = safetensors.numpy.load_file(path)
    assert {name: array.tolist() for name, array in arrays.items()} == {
        "a.indptr": [0, 1, 2],
        "a.indices": [0, 1],
        "a.values": [1, 1],
        "odd": [True] * 3,
        "b": [0, 1, 2],
    }
    safetensors.numpy.save_file({"w": np.eye(2, dtype="uint8")}, path, {"format": "pt"})
    assert sg.load(path)["w"].tolist() == [[1, 0], [0, 1]]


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


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/api.md",
        "docs/gpu.md",
        "docs/pytorch.md",
        "docs/pruning.md",
        "docs/solvers.md",
    ],
)
def test_the_documented_python_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
