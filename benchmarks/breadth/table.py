"""Each public operation as each library spells it. `=` repeats ours, and `-` says that it has none.

`a` and `b` are square CSR matrices with different patterns, and `x` and `y` dense matrices, each
with about the given number of entries. `new` is `a` again, but never used before.
"""

# ruff: noqa: E501

from dataclasses import dataclass

_ROWS = """
from_scipy      | sg.from_scipy(given)         | given.copy()                | -
to_scipy        | a.to_scipy()                 | a.copy()                    | -
coo             | sg.coo(*triplets, a.shape)   | summed(*triplets, a.shape)  | -
eye             | sg.eye(n, dtype=a.dtype)     | sp.eye_array(n, dtype=a.dtype, format="csr") | -
diags           | sg.diags([v, v[1:]], [0, 1]) | sp.diags_array([v, v[1:]], offsets=[0, 1], format="csr") | -
from_dense      | sg.from_dense(holed)         | sp.csr_array(holed)         | holed.to_sparse_csr()
to_dense        | thin.to_dense()              | thin.toarray()              | =
to_coo          | new.to_coo()                 | new.tocoo()                 | new.to_sparse_coo()
to_csc          | new.to_csc()                 | new.tocsc()                 | new.to_sparse_csc()
to_bsr          | new.to_bsr((2, 2))           | new.tobsr((2, 2))           | -
sparse astype   | a.astype(other)              | =                           | a.to(other)
sparse reshape  | new.reshape(n // 2, 2 * n)   | new.reshape(n // 2, 2 * n)  | -
rows, a run     | new[n // 4 : n // 2]         | =                           | -
rows, listed    | new[picks]                   | =                           | -
columns, a run  | new[:, n // 4 : n // 2]      | =                           | -
columns, listed | new[:, picks]                | =                           | -
elements        | a[picks, picks[::-1]]        | =                           | -
vstack          | sg.concat([new, b])          | sp.vstack([new, b])         | -
hstack          | sg.concat([new, b], 1)       | sp.hstack([new, b])         | -
block_diag      | sg.block_diag([new, b])      | sp.block_diag([new, b], "csr") | -
kron            | sg.kron(new, two)            | sp.kron(new, two, "csr")    | -
tril            | new.tril()                   | sp.tril(new)                | -
diagonal        | new.diagonal()               | =                           | -
drop_small      | new.drop_small(0.5)          | dropped(new, 0.5)           | -
a * 2           | a * 2                        | =                           | =
sparse abs      | abs(a)                       | =                           | =
sparse tanh     | a.tanh()                     | =                           | =
a + b           | new + b                      | =                           | =
a * b           | new * b                      | =                           | =
a * row         | a * v                        | =                           | -
sparse maximum  | new.maximum(b)               | =                           | -
a > 0.5         | a > 0.5                      | =                           | -
sparse sum      | a.sum()                      | =                           | a.values().sum()
row sums        | new.sum(1)                   | =                           | -
column sums     | new.sum(0)                   | =                           | -
row means       | new.mean(1)                  | =                           | -
row maxima      | new.max(1)                   | =                           | -
column maxima   | new.max(0)                   | =                           | -
row argmax      | new.argmax(1)                | =                           | -
sparse norm     | a.norm()                     | sp.linalg.norm(a)           | -
sparse softmax  | a.softmax(1)                 | -                           | torch.sparse.softmax(listed, 1)
a @ v           | a @ v                        | =                           | =
new @ v         | new @ v                      | =                           | =
new.T @ v       | new.T @ v                    | =                           | -
a @ 3 wide      | a @ w3                       | =                           | =
a @ 24 wide     | a @ w24                      | =                           | =
new @ 24 wide   | new @ w24                    | =                           | =
new.T @ 24 wide | new.T @ w24                  | =                           | new.t() @ w24
new sddmm       | sg.sddmm(new, w24, w24)      | -                           | torch.sparse.sampled_addmm(new, w24, w24.T, beta=0)
a @ b           | new @ band                   | ordered(new @ band)         | =
triangular      | sg.linalg.solve_triangular(lower, v) | sp.linalg.spsolve_triangular(lower, v) | -
x + y           | x + y                        | =                           | =
x + row         | x + row                      | =                           | =
x * 2           | x * 2                        | =                           | =
x / y           | x / y                        | =                           | =
x ** 2          | x ** 2                       | =                           | =
x ** 1.5        | x ** 1.5                     | =                           | =
x > y           | x > y                        | =                           | =
where           | sg.where(mask, x, y)         | np.where(mask, x, y)        | torch.where(mask, x, y)
maximum         | x.maximum(y)                 | np.maximum(x, y)            | =
sqrt            | x.sqrt()                     | np.sqrt(x)                  | =
exp             | x.exp()                      | np.exp(x)                   | =
expm1           | signed.expm1()               | np.expm1(signed)            | =
log             | x.log()                      | np.log(x)                   | =
log1p           | x.log1p()                    | np.log1p(x)                 | =
sin             | signed.sin()                 | np.sin(signed)              | =
tanh            | signed.tanh()                | np.tanh(signed)             | =
sigmoid         | signed.sigmoid()             | -                           | =
relu            | signed.relu()                | np.maximum(signed, 0)       | =
elu             | signed.elu()                 | -                           | F.elu(signed)
gelu            | signed.gelu()                | -                           | F.gelu(signed)
softmax         | x.softmax(1)                 | -                           | =
log_softmax     | x.log_softmax(1)             | -                           | =
cross_entropy   | sg.cross_entropy(x, labels)  | -                           | F.cross_entropy(x, labels)
sum             | x.sum()                      | =                           | =
sum(0)          | x.sum(0)                     | =                           | =
sum(1)          | x.sum(1)                     | =                           | =
max(1)          | x.max(1)                     | =                           | x.amax(1)
argmax(1)       | x.argmax(1)                  | =                           | =
norm            | x.norm()                     | np.linalg.norm(x)           | =
astype          | x.astype(other)              | =                           | x.to(other)
transpose       | x.T                          | np.ascontiguousarray(x.T)   | x.T.contiguous()
concat          | sg.concat([x, y], 1)         | np.concatenate([x, y], 1)   | torch.cat([x, y], 1)
slice           | x[:, 1:]                     | x[:, 1:].copy()             | x[:, 1:].clone()
gather          | x[labels]                    | =                           | =
scatter_add     | x.scatter_add(labels, len(x)) | -                          | torch.zeros_like(x).index_add_(0, labels, x)
x @ square      | x @ mixer                    | =                           | =
x.T @ y         | x.T @ y                      | =                           | =
inv             | sg.linalg.inv(square)        | np.linalg.inv(square)       | torch.linalg.inv(square)
slogdet         | sg.linalg.slogdet(square)[1] | np.linalg.slogdet(square)[1] | torch.linalg.slogdet(square)[1]
cholesky        | sg.linalg.cholesky(gram)     | np.linalg.cholesky(gram)    | torch.linalg.cholesky(gram)
expm            | sg.linalg.expm(square)       | scipy.linalg.expm(square)   | torch.linalg.matrix_exp(square)
sqrtm           | sg.linalg.sqrtm(square)      | scipy.linalg.sqrtm(square)  | -
logm            | sg.linalg.logm(square)       | scipy.linalg.logm(square)   | -
"""

LIBRARIES = ("ours", "scipy", "torch")


@dataclass(frozen=True)
class Operation:
    name: str
    code: dict[str, str]


def _parsed(row: str) -> Operation:
    name, *cells = map(str.strip, row.split("|"))
    spelled = zip(LIBRARIES, cells, strict=True)
    return Operation(name, {own: cells[0] if c == "=" else c for own, c in spelled if c != "-"})


OPERATIONS = [*map(_parsed, _ROWS.strip().splitlines())]
