//! Sparse x sparse products.
//!
//! Three patterns `a[i, k]`, `b[k, j]` and `c[i, j]` define the sum of `a * b * c` over all their
//! triangles. A product is that sum's derivative in one of the three, and its gradients are the
//! other two. So every order walks the same `i -> k -> j` paths, and costs what the product did.

use std::sync::Arc;

use sievegrad_cpu::{Context, List, Structure, product_row_lengths, product_structure};

use super::view::View;
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::ops::matmul::{Sizes, promoted};
use crate::ops::rule;
use crate::sparse::{Keys, Plan, assemble, for_pair, picked};
use crate::{Device, Format, Pattern, Result, Select, SparseTensor, Tensor};

/// With more partial products than fit in this, a product's entries are counted in a pass of their own.
const SCRATCH_BYTES: usize = 256 << 20;

const INDEX_BYTES: usize = size_of::<u32>();

/// Scratch space for a product with no limit.
const ANY_ROOM: usize = usize::MAX;

/// `a`, `b` and `c`, and the bytes of scratch space that their products may take.
struct Triple([View; 3], usize);

impl Triple {
    /// The values of matrix number `wanted`, given those of the other two in order.
    fn derivative(self: &Arc<Self>, wanted: usize, [x, y]: [&Tensor; 2]) -> Result<Tensor> {
        let (triple, [a, b, c]) = (self, &self.0);
        // `b` is to the transposed triple what `a` is to this one.
        let [first, second, third] = match wanted {
            1 => [b.t().by_rows()?, a.t().by_rows()?, c.t().by_rows()?],
            _ => [a.by_rows()?, b.by_rows()?, c.by_rows()?],
        };
        let (backend, layouts) =
            (x.array.backend()?, [&first, &second, &third].map(|ordered| ordered.layout()));
        let (memory, order) = match wanted {
            2 => (
                backend.masked_product(
                    layouts,
                    [&first.arrange_array(&x.array)?, &second.arrange_array(&y.array)?],
                    self.1,
                )?,
                &third,
            ),
            _ => (
                backend.masked_gradient(
                    layouts,
                    [&third.arrange_array(&y.array)?, &second.arrange_array(&x.array)?],
                    self.1,
                )?,
                &first,
            ),
        };
        let result =
            order.restore_array(x.array.sibling(memory, &[self.0[wanted].pattern.nnz()]))?;
        let [of_x, of_y] = [[1, 2], [0, 2], [0, 1]][wanted];
        Ok(Recorder::new(result)
            .input(
                x,
                rule!(|g, triple, y| triple
                    .derivative(of_x, if wanted < of_y { [g, &y] } else { [&y, g] })),
            )
            .input(
                y,
                rule!(|g, triple, x| triple
                    .derivative(of_y, if wanted < of_x { [g, &x] } else { [&x, g] })),
            )
            .finish())
    }
}

struct ProductPattern(Pattern);

impl Plan for ProductPattern {
    fn bytes_held(&self) -> usize {
        self.0.held().total()
    }
}

/// Matrices whose axes are renumbered without the places that none of them uses. Entries keep their order.
struct Compacted<const N: usize> {
    matrices: [SparseTensor; N],
    /// For `i`, `k` and `j`, the place that each new number stands for.
    places: [List<u32>; 3],
}

/// Which of `i`, `k` and `j` the axes of `a`, `b` and `c` are.
const AXES: [[usize; 2]; 3] = [[0, 1], [1, 2], [0, 2]];

impl<const N: usize> Compacted<N> {
    /// `None` if no axis is so long that arrays along it would cost more than the entries do.
    fn of(matrices: [&SparseTensor; N]) -> Result<Option<Self>> {
        let sizes = [matrices[0].shape()[0], matrices[0].shape()[1], matrices[1].shape()[1]];
        let nnz = matrices.iter().map(|matrix| matrix.nnz()).sum();
        if !sizes.iter().any(|&size| Structure::dwarfs(size, nnz)) {
            return Ok(None);
        }
        let sorted =
            matrices.iter().map(|matrix| matrix.row_major()).collect::<Result<Vec<_>>>()?;
        let lists = sorted
            .iter()
            .map(|matrix| matrix.pattern().coordinates())
            .collect::<Result<Vec<_>>>()?;
        let (mut renumbered, mut places) = (Vec::from_iter((0..N).map(|_| Vec::new())), Vec::new());
        for (index, size) in sizes.into_iter().enumerate() {
            let users = || {
                (0..N).flat_map(|matrix| {
                    (0..2)
                        .filter(move |&axis| AXES[matrix][axis] == index)
                        .map(move |axis| (matrix, axis))
                })
            };
            let all = List::joined(
                &users().map(|(matrix, axis)| lists[matrix][axis]).collect::<Vec<_>>(),
            )?;
            let ranks = Keys::ranks(&[size], &[&all], all.len())?;
            let mut later = &ranks.keys[..];
            for (matrix, _) in users() {
                renumbered[matrix].push(List::joined(&[later
                    .split_off(..sorted[matrix].nnz())
                    .unwrap_or_default()])?);
            }
            places.push(ranks.representatives(&all)?);
        }
        let rebuild = |(number, lists): (usize, _)| {
            assemble(
                &AXES[number].map(|index| places[index].len()),
                lists,
                sorted[number].values(),
                Format::Csr,
            )
        };
        let matrices =
            renumbered.into_iter().enumerate().map(rebuild).collect::<Result<Vec<_>>>()?;
        Ok(Some(Self {
            matrices: matrices.try_into().expect("one each"),
            places: places.try_into().expect("one each"),
        }))
    }

    /// A result over `i` and `j`, back in `shape`.
    fn expand(
        &self,
        result: &SparseTensor,
        shape: &[usize],
        format: Format,
    ) -> Result<SparseTensor> {
        let lists = result.pattern().coordinates()?;
        assemble(
            shape,
            vec![picked(&self.places[0], lists[0])?, picked(&self.places[2], lists[1])?],
            result.values(),
            format,
        )
    }
}

impl SparseTensor {
    pub(super) fn times_sparse(&self, other: &SparseTensor) -> Result<SparseTensor> {
        let sizes = Sizes::unbounded(self.shape(), other.shape())?;
        if (self.ndim(), other.ndim()) == (2, 2) {
            return multiply(self, other, ANY_ROOM);
        }
        let Sizes { rows, depth, cols, .. } = sizes;
        let format = Format::of_result([self.format(), other.format()]);
        let result = if sizes.result.is_empty() { &[1][..] } else { &sizes.result };
        let product = |a: SparseTensor, b: SparseTensor| multiply(&a, &b, ANY_ROOM);
        // A factor that the whole batch shares is not repeated.
        let count = sizes.batch.iter().fold(1, |count, &size| usize::saturating_mul(count, size));
        let rows_of_all = if other.ndim() <= 2 {
            product(
                self.reshape([count.saturating_mul(rows), depth])?,
                other.reshape([depth, cols])?,
            )?
        } else if self.ndim() <= 2 {
            let right = other.last_axes_swapped()?.reshape([count.saturating_mul(cols), depth])?;
            product(right, self.reshape([rows, depth])?.t()?)?
                .reshape([count, cols, rows])?
                .last_axes_swapped()?
        } else {
            let stacked = |factor: &SparseTensor, matrix: [usize; 2]| {
                factor.broadcast_to(sizes.batched(matrix))?.down_the_diagonal()
            };
            let blocks = product(stacked(self, [rows, depth])?, stacked(other, [depth, cols])?)?;
            let lists = blocks.pattern().coordinates()?;
            let lists = vec![
                List::joined(&[lists[0]])?,
                List::collect(lists[1].iter().map(|column| column % cols as u32))?,
            ];
            assemble(&[blocks.shape()[0], cols], lists, blocks.values(), Format::Coo)?
        };
        rows_of_all.reshape(result)?.to_format(if result.len() == 2 { format } else { Format::Coo })
    }

    /// `self @ other` for two matrices, where the result and all scratch space for its entries take
    /// at most `memory_limit` bytes. A result that would take more is counted, and refused.
    pub fn matmul_within(&self, other: &SparseTensor, memory_limit: usize) -> Result<SparseTensor> {
        let bytes = self.matmul_chunks(other, memory_limit)?.nbytes();
        ensure!(
            bytes <= memory_limit,
            OutOfMemory,
            "matmul: the product takes {bytes} bytes, over the limit of {memory_limit}; matmul_chunks gives it in parts"
        );
        multiply(self, other, memory_limit - bytes)
    }

    /// The product of two matrices as runs of rows, each of at most `memory_limit` bytes and made
    /// only when it is asked for. The whole may be far larger than memory.
    pub fn matmul_chunks(
        &self,
        other: &SparseTensor,
        memory_limit: usize,
    ) -> Result<ProductChunks> {
        check_factors(self, other)?;
        let dtype = promoted("matmul", self.values(), other.values())?[0].dtype();
        let compacted = Compacted::of([self, other])?;
        let [a, b] =
            compacted.as_ref().map_or([self, other], |compacted| compacted.matrices.each_ref());
        let [a, b] = [a.pattern().ordered_by(0)?, b.pattern().ordered_by(0)?];
        let lengths = match self.device().resident()? {
            Some(gpu) => gpu.product_row_lengths([a.layout(), b.layout()], memory_limit)?,
            None => product_row_lengths(
                &Context::default(),
                a.listing.structure()?,
                b.listing.structure()?,
            )?,
        };
        let rows = compacted.map(|Compacted { places: [rows, ..], .. }| rows);
        // A half-precision result is computed in f32 first.
        let value_bytes = dtype.size() + if dtype == dtype.wide() { 0 } else { 4 };
        let is_coo = Format::of_result([self.format(), other.format()]) == Format::Coo;
        let entry_bytes = value_bytes + if is_coo { 2 * INDEX_BYTES } else { INDEX_BYTES };
        Ok(ProductChunks {
            factors: [self.row_major()?, other.clone()],
            lengths,
            rows,
            entry_bytes,
            memory_limit,
            next: 0,
        })
    }
}

/// The iterator of [`SparseTensor::matmul_chunks`]. An item is the number of a first row, and the
/// product's rows from there to the next item's.
pub struct ProductChunks {
    factors: [SparseTensor; 2],
    lengths: List<u32>,
    /// Which rows those lengths are of, if not of all.
    rows: Option<List<u32>>,
    entry_bytes: usize,
    memory_limit: usize,
    next: usize,
}

impl ProductChunks {
    /// What the whole product would take.
    pub fn nbytes(&self) -> usize {
        self.lengths.iter().map(|&len| self.bytes_of(len)).fold(INDEX_BYTES, usize::saturating_add)
    }

    fn bytes_of(&self, row_length: u32) -> usize {
        INDEX_BYTES + self.entry_bytes * row_length as usize
    }

    fn advance(&mut self) -> Result<(usize, SparseTensor)> {
        let ([a, b], start, limit) = (&self.factors, self.next, self.memory_limit);
        let (mut end, mut bytes, mut nnz) = (start, INDEX_BYTES, 0);
        while let Some(&len) = self.lengths.get(end)
            && bytes + self.bytes_of(len) <= limit
            && nnz + len as usize <= Structure::LIMIT
        {
            (end, bytes, nnz) = (end + 1, bytes + self.bytes_of(len), nnz + len as usize);
        }
        let row_at = |at: usize| match &self.rows {
            _ if at >= self.lengths.len() => a.shape()[0],
            Some(rows) => rows[at] as usize,
            None => at,
        };
        self.next = if end == start { usize::MAX } else { end };
        if let (true, Some(&len)) = (end == start, self.lengths.get(start)) {
            let (row, bytes) = (row_at(start), INDEX_BYTES + self.bytes_of(len));
            return Err(crate::Error::OutOfMemory(format!(
                "matmul: row {row} alone takes {bytes} bytes, over the limit of {limit}"
            )));
        }
        let first = if start == 0 { 0 } else { row_at(start) };
        Ok((
            first,
            multiply(
                &a.index(&[Select::from(first as isize..row_at(end) as isize)])?.into_sparse()?,
                b,
                limit,
            )?,
        ))
    }
}

impl Iterator for ProductChunks {
    type Item = Result<(usize, SparseTensor)>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.next < self.lengths.len().max(1)).then(|| self.advance())
    }
}

fn check_factors(a: &SparseTensor, b: &SparseTensor) -> Result<[usize; 2]> {
    let shape = [a.pattern().matrix("matmul")?[0], b.pattern().matrix("matmul")?[1]];
    Sizes::unbounded(a.shape(), b.shape()).and(Ok(shape))
}

fn multiply(a: &SparseTensor, b: &SparseTensor, room: usize) -> Result<SparseTensor> {
    let ([x, y], format) =
        (promoted("matmul", a.values(), b.values())?, Format::of_result([a.format(), b.format()]));
    if let Some(compacted) = Compacted::of([a, b])? {
        let [left, right] = &compacted.matrices;
        return compacted.expand(&multiply(left, right, room)?, &check_factors(a, b)?, format);
    }
    let [left, right] = [a.pattern().ordered_by(0)?, b.pattern().ordered_by(0)?];
    let plan = for_pair([&left.layout().identity, &right.layout().identity], || {
        let factors = [left.layout(), right.layout()];
        let layout = match x.device().resident()? {
            Some(gpu) => gpu.product(factors, room)?,
            None => {
                let scratch = if room == ANY_ROOM { SCRATCH_BYTES } else { 0 };
                product_structure(
                    &Context::default(),
                    factors[0].structure()?,
                    factors[1].structure()?,
                    scratch,
                )?
                .into()
            }
        };
        Ok(ProductPattern(Pattern::listing(layout, Format::Csr)))
    })?;
    let triple = Arc::new(Triple([a.pattern(), b.pattern(), &plan.0].map(View::of), room));
    SparseTensor::new(&plan.0.relabelled(format), &triple.derivative(2, [&x, &y])?)
}

/// `a @ b` at the entries of `mask`, whose values are not used. The whole product is never formed.
pub fn masked_matmul(
    a: &SparseTensor,
    b: &SparseTensor,
    mask: &SparseTensor,
) -> Result<SparseTensor> {
    let (shape, given) = (check_factors(a, b)?, mask.shape());
    ensure!(
        given == shape,
        Shape,
        "masked_matmul: a mask of shape {given:?} does not fit a product of shape {shape:?}"
    );
    let [x, y] = promoted("masked_matmul", a.values(), b.values())?;
    if let Some(compacted) = Compacted::of([a, b, mask])? {
        let [left, right, within] = &compacted.matrices;
        let product = masked_matmul(left, right, within)?;
        return mask.with_values(&mask.pattern().ordered_by(0)?.restore(product.values())?);
    }
    // The paths can turn at any of the three indices, and a hub makes one choice far dearer.
    let [a, b, c] = [a, b, mask].map(|matrix| View::of(matrix.pattern()));
    let choices = [
        (Triple([a.clone(), b.clone(), c.clone()], ANY_ROOM), 2),
        (Triple([c.clone(), b.t(), a.clone()], ANY_ROOM), 0),
        (Triple([a.t(), c, b], ANY_ROOM), 1),
    ];
    let costs =
        choices.iter().map(|(triple, _)| triple.paths(x.device())).collect::<Result<Vec<_>>>()?;
    let ((triple, wanted), _) =
        choices.into_iter().zip(costs).min_by_key(|choice| choice.1).expect("there are three");
    mask.with_values(
        &Arc::new(triple).derivative(wanted, if wanted == 0 { [&y, &x] } else { [&x, &y] })?,
    )
}

impl Triple {
    /// How many paths `i -> k -> j` there are.
    fn paths(&self, device: Device) -> Result<usize> {
        let [a, b, _] = &self.0;
        if let Some(gpu) = device.resident()? {
            return gpu.paths([a.by_rows()?.layout(), b.by_rows()?.layout()]);
        }
        let (mut onward, [into, out_of]) =
            (List::filled(b.rows(), 0u32)?, [a, b].map(|view| view.pattern.coordinates()));
        let onward = &mut onward[..];
        out_of?[usize::from(b.transposed)].iter().for_each(|&k| onward[k as usize] += 1);
        Ok(into?[usize::from(!a.transposed)].iter().map(|&k| onward[k as usize] as usize).sum())
    }
}
