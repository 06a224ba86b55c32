//! cuSPARSE and cuBLAS on our own buffers, as rivals for benchmarks. They get their best case:
//! descriptors, preprocessing and outputs are made beforehand.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::cublas::sys as blas;
use cudarc::cusparse::sys::cusparseOperation_t::{
    CUSPARSE_OPERATION_NON_TRANSPOSE as PLAIN, CUSPARSE_OPERATION_TRANSPOSE as TRANSPOSED,
};
use cudarc::cusparse::sys::*;

use crate::driver::cuda::address;
use crate::error::require;
use crate::{Buffer, Error, Gpu, Kind, Product, Result, Structure};

/// A vendor routine, ready to be called.
pub struct Rival<'a> {
    /// The library and its algorithm.
    pub name: String,
    call: Box<dyn Fn() -> Result<()> + 'a>,
    out: Buffer,
}

impl Rival<'_> {
    /// Queues it once.
    pub fn run(&self) -> Result<()> {
        (self.call)()
    }

    /// What the last call gave.
    pub fn into_result(self) -> Buffer {
        self.out
    }
}

/// One of a library's objects, with the function that destroys it.
struct Owned<T, S>(*mut T, unsafe fn(*mut T) -> S);

impl<T, S> Drop for Owned<T, S> {
    fn drop(&mut self) {
        // SAFETY: it was created, and this is its only owner.
        unsafe { self.1(self.0) };
    }
}

type Object<T> = Owned<T, cusparseStatus_t>;

fn check(status: cusparseStatus_t) -> Result<()> {
    status.result().map_err(|error| Error::Driver(format!("cuSPARSE: {error:?}")))
}

fn created<T>(
    create: impl FnOnce(*mut *mut T) -> cusparseStatus_t,
    destroy: unsafe fn(*mut T) -> cusparseStatus_t,
) -> Result<Object<T>> {
    let mut object = null_mut();
    check(create(&raw mut object)).map(|()| Owned(object, destroy))
}

fn pointer(buffer: &Buffer) -> *mut c_void {
    address(buffer.allocation()) as _
}

/// The scalars 1 and 0, in the type that `kind` is computed in.
fn one_and_zero(kind: Kind) -> [*const c_void; 2] {
    static SINGLE: [f32; 2] = [1.0, 0.0];
    static DOUBLE: [f64; 2] = [1.0, 0.0];
    [0, 1].map(|n| {
        if kind == Kind::F64 {
            (&raw const DOUBLE[n]).cast()
        } else {
            (&raw const SINGLE[n]).cast()
        }
    })
}

macro_rules! data_type {
    ($library:path, $kind:expr) => {{
        use $library as Type;
        match $kind {
            Kind::F16 => Type::CUDA_R_16F,
            Kind::BF16 => Type::CUDA_R_16BF,
            Kind::F32 => Type::CUDA_R_32F,
            _ => Type::CUDA_R_64F,
        }
    }};
}

fn stream_for(
    gpu: &Gpu,
    operands: &[&Buffer],
    library: &str,
    is_present: bool,
) -> Result<*mut c_void> {
    let are_ours = operands
        .iter()
        .all(|operand| std::ptr::eq(operand.gpu(), gpu) && operand.kind().is_float());
    require(are_ours, "rivals take floats on one device")?;
    match gpu.cuda() {
        Some(cuda) if is_present => Ok(cuda.bind()?.cast()),
        _ => Err(Error::Unavailable(format!(
            "{library} was not found; put the CUDA 13 libraries on the library path"
        ))),
    }
}

/// cuSPARSE, set up for one sparse matrix.
pub struct Cusparse<'a> {
    structure: &'a Structure,
    values: &'a Buffer,
    handle: Rc<Object<cusparseContext>>,
    /// The types of elements and of arithmetic.
    types: [cudaDataType; 2],
}

impl<'a> Cusparse<'a> {
    /// For `values` at `structure`.
    pub fn new(structure: &'a Structure, values: &'a Buffer) -> Result<Self> {
        let kind = values.kind();
        values.expect(&[structure.nnz], kind)?;
        require(structure.cols <= i32::MAX as usize, "cuSPARSE's indices are signed")?;
        // SAFETY: the library is there, and the stream is live.
        let handle = unsafe {
            let stream = stream_for(structure.gpu(), &[values], "cuSPARSE", is_culib_present())?;
            let handle = created(|out| cusparseCreate(out), cusparseDestroy)?;
            let mut version = 0;
            check(cusparseGetVersion(handle.0, &raw mut version))?;
            // Older ones lack functions that are called here, which cudarc panics on.
            require(version >= 12_300, "cuSPARSE is older than CUDA 12.4's; use a newer one")?;
            check(cusparseSetStream(handle.0, stream.cast()))?;
            Rc::new(handle)
        };
        Ok(Self {
            structure,
            values,
            handle,
            types: [kind, kind.wide()].map(|kind| data_type!(cudaDataType, kind)),
        })
    }

    fn csr(
        &self,
        [rows, cols, nnz]: [usize; 3],
        arrays: [*mut c_void; 3],
    ) -> Result<Object<cusparseSpMatDescr>> {
        let (index, base) = (
            cusparseIndexType_t::CUSPARSE_INDEX_32I,
            cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO,
        );
        let [offsets, columns, values] = arrays;
        // SAFETY: this only notes the addresses.
        unsafe {
            created(
                |out| {
                    cusparseCreateCsr(
                        out,
                        rows as i64,
                        cols as i64,
                        nnz as i64,
                        offsets,
                        columns,
                        values,
                        index,
                        index,
                        base,
                        self.types[0],
                    )
                },
                |own| cusparseDestroySpMat(own),
            )
        }
    }

    fn sparse(&self, of: &Structure, values: &Buffer) -> Result<Object<cusparseSpMatDescr>> {
        values.expect(&[of.nnz], self.values.kind())?;
        self.csr([of.rows, of.cols, of.nnz], [of.offsets()?, &of.columns, values].map(pointer))
    }

    fn dense(&self, x: &Buffer, rows: usize, width: usize) -> Result<Object<cusparseDnMatDescr>> {
        x.expect(&[rows, width], self.values.kind())?;
        let (width, order) = (width as i64, cusparseOrder_t::CUSPARSE_ORDER_ROW);
        // SAFETY: this only notes the address.
        unsafe {
            created(
                |out| {
                    cusparseCreateDnMat(
                        out,
                        rows as i64,
                        width,
                        width,
                        pointer(x),
                        self.types[0],
                        order,
                    )
                },
                |own| cusparseDestroyDnMat(own),
            )
        }
    }

    fn vector(&self, x: &Buffer, len: usize) -> Result<Object<cusparseDnVecDescr>> {
        x.expect(&[len], self.values.kind())?;
        // SAFETY: this only notes the address.
        unsafe {
            created(
                |out| cusparseCreateDnVec(out, len as i64, pointer(x), self.types[0]),
                |own| cusparseDestroyDnVec(own),
            )
        }
    }

    fn zeros(&self, shape: &[usize]) -> Result<Buffer> {
        self.structure.gpu().zeros(shape, self.values.kind())
    }
}

/// The [`Rival`] that a routine's three functions make of the same leading arguments.
macro_rules! rival {
    ($this:ident, $algorithm:ident, $out:ident, $functions:tt, [$($operation:expr),*],
     $a:ident, $b:ident, $c:ident) => {{
        let (size, prepare, routine) = $functions;
        let (handle, compute) = ($this.handle.clone(), $this.types[1]);
        let ([one, zero], mut bytes) = (one_and_zero($out.kind()), 0);
        let (h, a, b, c) = (handle.0, $a.0, $b.0, $c.0);
        check(size(h, $($operation,)* one, a, b, zero, c, compute, $algorithm, &raw mut bytes))?;
        let scratch = $out.gpu().allocate(&[bytes.div_ceil(8)], Kind::I64)?;
        check(prepare(h, $($operation,)* one, a, b, zero, c, compute, $algorithm, pointer(&scratch)))?;
        let owned = ($a, $b, $c, handle, scratch);
        let call = move || {
            // Naming the whole makes the closure own the descriptors too.
            let all = &owned;
            check(routine(h, $($operation,)* one, a, b, zero, c, compute, $algorithm, pointer(&all.4)))
        };
        Ok(Rival { name: format!("{:?}", $algorithm), call: Box::new(call), out: $out })
    }};
}

/// Each gives a routine in all of its algorithms that take the operands.
impl<'a> Cusparse<'a> {
    /// The product with `x`, which is a vector if `width` is 1.
    pub fn spmm(&self, x: &'a Buffer, width: usize) -> Result<Vec<Rival<'a>>> {
        use {cusparseSpMMAlg_t::*, cusparseSpMVAlg_t::*};
        let Structure { rows, cols, .. } = *self.structure;
        stream_for(self.structure.gpu(), &[x], "cuSPARSE", true)?;
        let with_vector = |algorithm| {
            let out = self.zeros(&[rows])?;
            let (a, b, c) = (
                self.sparse(self.structure, self.values)?,
                self.vector(x, cols)?,
                self.vector(&out, rows)?,
            );
            // SAFETY: the descriptors fit their buffers, which outlive the rival.
            unsafe {
                rival!(
                    self,
                    algorithm,
                    out,
                    (cusparseSpMV_bufferSize, cusparseSpMV_preprocess, cusparseSpMV),
                    [PLAIN],
                    a,
                    b,
                    c
                )
            }
        };
        let with_matrix = |algorithm| {
            let out = self.zeros(&[rows, width])?;
            let (a, b, c) = (
                self.sparse(self.structure, self.values)?,
                self.dense(x, cols, width)?,
                self.dense(&out, rows, width)?,
            );
            // SAFETY: as above.
            unsafe {
                rival!(
                    self,
                    algorithm,
                    out,
                    (cusparseSpMM_bufferSize, cusparseSpMM_preprocess, cusparseSpMM),
                    [PLAIN, PLAIN],
                    a,
                    b,
                    c
                )
            }
        };
        let all: Vec<Result<_>> = match width {
            1 => [CUSPARSE_SPMV_CSR_ALG1, CUSPARSE_SPMV_CSR_ALG2].map(with_vector).into(),
            _ => [CUSPARSE_SPMM_CSR_ALG1, CUSPARSE_SPMM_CSR_ALG2, CUSPARSE_SPMM_CSR_ALG3]
                .map(with_matrix)
                .into(),
        };
        if all.iter().any(Result::is_ok) {
            Ok(all.into_iter().flatten().collect())
        } else {
            all.into_iter().collect()
        }
    }

    /// `u @ v.T` at the matrix's entries.
    pub fn sddmm(&self, [u, v]: [&'a Buffer; 2], width: usize) -> Result<Rival<'a>> {
        let (Structure { rows, cols, nnz, .. }, algorithm) =
            (self.structure, cusparseSDDMMAlg_t::CUSPARSE_SDDMM_ALG_DEFAULT);
        stream_for(self.structure.gpu(), &[u, v], "cuSPARSE", true)?;
        let out = self.zeros(&[*nnz])?;
        let (a, b, c) = (
            self.dense(u, *rows, width)?,
            self.dense(v, *cols, width)?,
            self.sparse(self.structure, &out)?,
        );
        // SAFETY: the descriptors fit their buffers, which outlive the rival.
        unsafe {
            rival!(
                self,
                algorithm,
                out,
                (cusparseSDDMM_bufferSize, cusparseSDDMM_preprocess, cusparseSDDMM),
                [PLAIN, TRANSPOSED],
                a,
                b,
                c
            )
        }
    }

    /// The values of the product with another sparse matrix, symbolic phase included. It has `nnz` entries.
    pub fn spgemm(
        &self,
        (structure, values): (&'a Structure, &'a Buffer),
        nnz: usize,
    ) -> Result<Rival<'a>> {
        let (gpu, rows, algorithm) = (
            self.structure.gpu(),
            self.structure.rows,
            cusparseSpGEMMAlg_t::CUSPARSE_SPGEMM_DEFAULT,
        );
        stream_for(gpu, &[values], "cuSPARSE", true)?;
        require(std::ptr::eq(structure.gpu(), gpu), "an operand is on another device")?;
        let (out, indices) = (
            self.zeros(&[nnz])?,
            [gpu.zeros(&[rows + 1], Kind::I32)?, gpu.zeros(&[nnz], Kind::I32)?],
        );
        let (a, b, target) = (
            self.sparse(self.structure, self.values)?,
            self.sparse(structure, values)?,
            pointer(&out),
        );
        let (this, [one, zero]) =
            (Self { handle: self.handle.clone(), ..*self }, one_and_zero(out.kind()));
        // SAFETY: the descriptors fit their buffers, and the result is copied only if it fits its own.
        let call = move || unsafe {
            let (this, a, b, [offsets, columns]) = (&this, &a, &b, indices.each_ref().map(pointer));
            let (handle, compute, mut scratch) = (this.handle.0, this.types[1], Vec::new());
            let c = this.csr([rows, structure.cols, 0], [offsets, null_mut(), null_mut()])?;
            let plan = created(|out| cusparseSpGEMM_createDescr(out), cusparseSpGEMM_destroyDescr)?;
            for phase in [cusparseSpGEMM_workEstimation, cusparseSpGEMM_compute] {
                let mut bytes = 0;
                let step = |bytes, at| {
                    check(phase(
                        handle, PLAIN, PLAIN, one, a.0, b.0, zero, c.0, compute, algorithm, plan.0,
                        bytes, at,
                    ))
                };
                step(&raw mut bytes, null_mut())?;
                scratch.push(gpu.allocate(&[bytes.div_ceil(8)], Kind::I64)?);
                step(&raw mut bytes, pointer(&scratch[scratch.len() - 1]))?;
            }
            let mut sizes = [0i64; 3];
            check(cusparseSpMatGetSize(
                c.0,
                &raw mut sizes[0],
                &raw mut sizes[1],
                &raw mut sizes[2],
            ))?;
            require(sizes[2] == nnz as i64, "cuSPARSE's product has another number of entries")?;
            check(cusparseCsrSetPointers(c.0, offsets, columns, target))?;
            check(cusparseSpGEMM_copy(
                handle, PLAIN, PLAIN, one, a.0, b.0, zero, c.0, compute, algorithm, plan.0,
            ))
        };
        Ok(Rival { name: format!("{algorithm:?}"), call: Box::new(call), out })
    }
}

/// cuBLAS's product of `values`, which are a dense matrix of `shape`, with `x`.
pub fn gemm<'a>(
    [rows, cols]: [usize; 2],
    Product { values, x, width, .. }: Product<'a>,
) -> Result<Rival<'a>> {
    use blas::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
    let (gpu, kind) = (x.gpu(), x.kind());
    values.expect(&[rows, cols], kind)?;
    x.expect(&[cols, width], kind)?;
    require(rows.max(cols).max(width) <= i32::MAX as usize, "cuBLAS's sizes are signed")?;
    let check = |status: blas::cublasStatus_t| {
        status.result().map_err(|error| Error::Driver(format!("cuBLAS: {error:?}")))
    };
    // SAFETY: the library is there, and the stream is live.
    let handle = unsafe {
        let (stream, mut handle) =
            (stream_for(gpu, &[values, x], "cuBLAS", blas::is_culib_present())?, null_mut());
        check(blas::cublasCreate_v2(&raw mut handle))?;
        let handle = Owned(handle, blas::cublasDestroy_v2);
        check(blas::cublasSetStream_v2(handle.0, stream.cast()))?;
        handle
    };
    let (out, element, [one, zero]) = (
        gpu.zeros(&[rows, width], kind)?,
        data_type!(blas::cudaDataType, kind),
        one_and_zero(kind),
    );
    let (compute, target) =
        (if kind == Kind::F64 { CUBLAS_COMPUTE_64F } else { CUBLAS_COMPUTE_32F }, pointer(&out));
    let (plain, algorithm) =
        (blas::cublasOperation_t::CUBLAS_OP_N, blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
    let [rows, cols, width] = [rows, cols, width].map(|size| size as i32);
    // SAFETY: the sizes were checked. In cuBLAS's column-major terms this is `x.T @ values.T`.
    let call = move || unsafe {
        let handle = &handle;
        check(blas::cublasGemmEx(
            handle.0,
            plain,
            plain,
            width,
            rows,
            cols,
            one,
            pointer(x),
            element,
            width,
            pointer(values),
            element,
            cols,
            zero,
            target,
            element,
            width,
            compute,
            algorithm,
        ))
    };
    Ok(Rival { name: "cuBLAS, dense".into(), call: Box::new(call), out })
}
