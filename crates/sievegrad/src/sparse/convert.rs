//! Changes of format. Each gathers or scatters the values, so each is differentiable.

use std::sync::Arc;

use sievegrad_cpu::{Arrangement, Blocks, Context, Groups, List, Structure, StructureError};

use super::build::grid_shape;
use super::{Format, Merge, Packed, Pattern, SparseTensor};
use crate::backend::Packing;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{AnyTensor, DType, Device, Error, Result, Tensor};

impl SparseTensor {
    /// The same tensor in `format`. BSR and N:M store zeros to fill their blocks and groups.
    pub fn to_format(&self, format: Format) -> Result<Self> {
        if format == self.format() {
            return Ok(self.clone());
        }
        let shape = self.pattern.matrix(&format!("to_{}", format.name()))?;
        let pattern: Pattern = match format {
            Format::Bsr(size) => return self.in_blocks(shape, size),
            Format::Nm(ratio) => {
                match Groups::around(self.pattern.ordered_by(0)?.listing.structure()?, ratio) {
                    Err(StructureError::Invalid(problem))
                        if self.values.eq(0)?.sum(None)?.item()? =>
                    {
                        return Err(Error::Invalid(format!(
                            "{problem}; stored zeros count, until drop_small removes them"
                        )));
                    }
                    groups => Arc::new(Packed::from(groups?)).into(),
                }
            }
            _ => {
                let ordered = self.pattern.ordered_by(usize::from(format == Format::Csc))?;
                if format != Format::Coo {
                    ordered.layout().compress()?;
                }
                return Self::new(
                    &ordered.listing.relabelled(format).into(),
                    &ordered.arrange(&self.values.alias())?,
                );
            }
        };
        // Through a twin, so that the result does not keep the CSR view that this needs.
        let values = self.values_at(&pattern.moved(self.device())?)?.alias();
        Self::new(&pattern, &values)
    }

    fn in_blocks(&self, shape: [usize; 2], size: [usize; 2]) -> Result<Self> {
        let (grid, arrangement) = self.pattern.tiles(size)?;
        let homes = IndexMap::targets_of(arrangement, grid.nnz())?;
        grid.offsets()?;
        let (blocks, mut nnz) = (Blocks::new(shape, size, grid.bare(true)?)?, 0);
        let places = grid.entry_rows()?.iter().zip(grid.columns());
        // Each block's first entry, and its width.
        let outlines = List::collect(places.map(|(&band, &at)| {
            let (first, width) = (nnz, blocks.span(1, at as usize).len() as u32);
            nnz += blocks.span(0, band as usize).len() as u32 * width;
            [first, width]
        }))?;
        let (homes, outlines, lists, mut targets) =
            (homes.rows()?, &outlines[..], self.pattern.coordinates()?, List::new(self.nnz())?);
        Context::default().split(&mut targets, 64, 3 * self.nnz(), &|start, targets| {
            for (entry, target) in (start..).zip(targets) {
                let [first, width] = outlines[homes.get(entry)];
                *target = first
                    + lists[0][entry] % size[0] as u32 * width
                    + lists[1][entry] % size[1] as u32;
            }
        });
        let values = self.values.scatter_by(&IndexMap::narrow(targets, nnz as usize))?;
        Self::new(&Arc::new(Packed::from(blocks)).into(), &values)
    }

    /// The same tensor as COO.
    pub fn to_coo(&self) -> Result<Self> {
        self.to_format(Format::Coo)
    }

    /// The same matrix as CSR.
    pub fn to_csr(&self) -> Result<Self> {
        self.to_format(Format::Csr)
    }

    /// The same matrix as CSC.
    pub fn to_csc(&self) -> Result<Self> {
        self.to_format(Format::Csc)
    }

    /// The same matrix in blocks of this height and width.
    pub fn to_bsr(&self, block: [usize; 2]) -> Result<Self> {
        self.to_format(Format::Bsr(block))
    }

    /// The same matrix with `n` entries in each group of `m` columns. A group that has more is an error.
    pub fn to_nm(&self, n: usize, m: usize) -> Result<Self> {
        self.to_format(Format::Nm([n, m]))
    }

    /// The tensor with its zeros written out.
    pub fn to_dense(&self) -> Result<Tensor> {
        self.values.scatter_by(&self.pattern.positions_in(self.shape())?)?.reshape(self.shape())
    }

    /// A BSR matrix's values as `[count, height, width]`, with zeros past the edges of its shape.
    pub fn blocks(&self) -> Result<Tensor> {
        let Format::Bsr([height, width]) = self.format() else {
            return Err(Error::Invalid(format!(
                "blocks: the format is {}, not bsr",
                self.format()
            )));
        };
        let shape = [self.pattern.compressed()?[1].len(), height, width];
        self.values.scatter_by(&self.pattern.places_in_whole_blocks()?)?.reshape(shape)
    }

    /// The same entries as `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.map_values(|values| values.to_dtype(dtype))
    }

    /// The same entries on `device`. If they do not fit, none are uploaded.
    pub fn to(&self, device: Device) -> Result<Self> {
        if device.home() == self.device().home() {
            return self.map_values(|values| values.to(device));
        }
        AnyTensor::from(self.clone()).check_fits(device, None)?;
        let moved = Self::new(&self.pattern.moved(device)?, &self.values.to(device)?)?;
        device.resident()?.map_or(Ok(()), |gpu| moved.pattern.upload(gpu))?;
        Ok(moved)
    }

    /// The same tensor as COO if it is that, and otherwise as CSR.
    pub(crate) fn row_major(&self) -> Result<Self> {
        let (pattern, sources) = self.pattern.row_major()?;
        Self::new(
            &pattern,
            &sources.map_or_else(
                || Ok(self.values.clone()),
                |sources| self.values.gather_by(&sources),
            )?,
        )
    }

    /// This tensor's elements at the entries of `pattern`, in its order: 0 where none is stored.
    pub fn values_at(&self, pattern: &Pattern) -> Result<Tensor> {
        check_same_shape(self.shape(), pattern)?;
        if self.pattern.shares_entries_with(pattern) {
            return Ok(self.values.clone());
        }
        let (ours, (theirs, sources)) = (self.row_major()?, pattern.row_major()?);
        let mut values = ours.values;
        if !ours.pattern.shares_entries_with(&theirs) {
            let merge = Merge::of([&ours.pattern, &theirs], values.device())?;
            let [in_ours, in_theirs] = &merge.union.maps;
            values =
                if in_ours.len() < in_ours.bound { values.scatter_by(in_ours)? } else { values };
            values = if in_theirs.len() < in_theirs.bound {
                values.gather_by(in_theirs)?
            } else {
                values
            };
        }
        sources.map_or_else(|| Ok(values.clone()), |sources| values.scatter_by(&sources))
    }
}

impl Pattern {
    /// An N:M pattern's mask, as [`nm`](crate::nm) takes it.
    pub fn mask(&self) -> Option<&[u8]> {
        if let Some(Packing::Groups(groups)) = self.packing() { Some(groups.mask()) } else { None }
    }

    /// Which blocks of this `size` hold a matrix's entries, and which holds each.
    pub(super) fn tiles(&self, size: [usize; 2]) -> Result<(Structure, Arrangement)> {
        let (shape, lists) = (grid_shape(self.matrix("to_bsr")?, size)?, self.coordinates()?);
        let along =
            |axis: usize| List::collect(lists[axis].iter().map(|place| place / size[axis] as u32));
        Ok(Structure::from_coordinates(&Context::default(), shape, along(0)?, along(1)?)?)
    }

    /// Each entry's place among a BSR matrix's blocks, if none were cut to fit.
    pub(super) fn places_in_whole_blocks(&self) -> Result<Arc<IndexMap>> {
        let Some(Packing::Blocks(blocks)) = self.packing() else {
            unreachable!("the format was tested")
        };
        let ([height, width], grid) = (blocks.size(), blocks.grid());
        let bound = crate::tensor::shape::element_count(&[grid.nnz(), height, width])?;
        let mut places = grid.entry_rows()?.iter().zip(grid.columns()).enumerate().flat_map(
            |(block, (&band, &at))| {
                let (lines, len) =
                    (blocks.span(0, band as usize).len(), blocks.span(1, at as usize).len());
                (0..lines)
                    .map(move |line| (block * height + line) * width)
                    .flat_map(move |first| first..first + len)
            },
        );
        IndexMap::collect((0..self.nnz()).map(|_| places.next().unwrap_or(0)), bound)
    }
}

impl Tensor {
    /// This tensor's elements at the entries of `pattern`, in its order.
    pub fn values_at(&self, pattern: &Pattern) -> Result<Tensor> {
        check_same_shape(self.shape(), pattern)?;
        self.reshape([self.size()])?.gather_by(&pattern.positions_in(self.shape())?)
    }
}

fn check_same_shape(shape: &[usize], pattern: &Pattern) -> Result<()> {
    ensure!(
        shape == pattern.shape(),
        Shape,
        "shape {shape:?} does not fit a sparse tensor of shape {:?}",
        pattern.shape()
    );
    Ok(())
}
