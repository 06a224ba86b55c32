//! `sievegrad bench`

mod operations;
mod timing;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use sievegrad::{
    DType, Device, Format, Result, Rng, SparseTensor, Tensor, coo, from_dense, random,
};

use crate::Outcome;
use crate::file::Input;
use operations::Operands;

#[derive(Args)]
pub struct Options {
    /// A matrix, in any file that `info` reads [default: a generated graph and pruned layers]
    file: Option<PathBuf>,
    /// Take only this one of the file's tensors
    #[arg(long, value_name = "NAME", requires = "file")]
    tensor: Option<String>,
    /// cpu, cuda[:N], metal[:N] or vulkan[:N]
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Device,
    /// Columns of the dense operands
    #[arg(long, value_name = "N", default_value = "64")]
    width: usize,
    /// The float type to compute in
    #[arg(long, value_name = "T", default_value = "float32", value_parser = float)]
    dtype: DType,
    /// The side of the generated layers; the graph has 32 times as many nodes
    #[arg(long, value_name = "N", default_value = "4096", conflicts_with = "file", value_parser = clap::value_parser!(u16).range(8..))]
    size: u16,
}

fn float(name: &str) -> Result<DType, String> {
    let dtype = name.parse::<DType>().map_err(|error| error.to_string())?;
    if dtype.is_float() { Ok(dtype) } else { Err("gradients need a float type".into()) }
}

pub fn run(options: Options, out: &mut impl Write) -> Outcome {
    let Options { device, width, dtype, size, .. } = options;
    writeln!(out, "{}", crate::describe(device)?)?;
    let mut table = |title: &str, a: SparseTensor, dtype, only_products| -> Outcome {
        let (rows, cols) = (a.shape()[0], a.shape()[1]);
        let operands = Operands::new(&a.to_dtype(dtype)?, width, device)?;
        writeln!(
            out,
            "\n{title}{rows} x {cols} {dtype}, {}: {} stored; width {width}",
            operands.format(),
            a.nnz()
        )?;
        operations::tabulate(&operands, only_products, out)
    };
    if let Some(file) = options.file {
        let input = Input { file, tensor: options.tensor };
        return table("", input.matrix_in(&input.read()?)?.into_sparse()?, dtype, false);
    }
    let (size, rng) = (usize::from(size), &mut Rng::new(0));
    table("A power-law graph, ", power_law(32 * size, rng)?, dtype, false)?;
    table("A pruned layer, ", random(&[size; 2], 0.1, DType::F32, rng)?, dtype, true)?;
    table("A layer in blocks, ", in_blocks(size, rng)?, dtype, true)?;
    table("A 2:4 layer, ", two_of_four(size, rng)?, DType::F16, true)?;
    if device.use_tensor_cores(true)? {
        table("The same on sparse tensor cores, ", two_of_four(size, rng)?, DType::F16, true)?;
    }
    Ok(())
}

/// Eight edges a node, whose ends crowd towards the first nodes.
fn power_law(nodes: usize, rng: &mut Rng) -> Result<SparseTensor> {
    let mut ends = || {
        rng.uniform([8 * nodes], 0.0, 1.0, DType::F64)?.pow(2)?.mul(nodes as f64)?.to_vec::<i64>()
    };
    let (rows, cols) = (ends()?, ends()?);
    coo(&rows, &cols, &rng.uniform([rows.len()], 0.0, 1.0, DType::F32)?, [nodes; 2])
}

/// A tenth of the blocks of 8 x 8.
fn in_blocks(size: usize, rng: &mut Rng) -> Result<SparseTensor> {
    let block = from_dense(&rng.uniform([8, 8], 0.5, 1.0, DType::F32)?, 0.0)?;
    sievegrad::kron(&random(&[size / 8; 2], 0.1, DType::F32, rng)?, &block)?
        .to_format(Format::Bsr([8, 8]))
}

/// One of each pair of columns.
fn two_of_four(size: usize, rng: &mut Rng) -> Result<SparseTensor> {
    let first = rng.uniform([size, size / 2, 1], 0.0, 1.0, DType::F32)?.lt(0.5)?;
    let kept: Tensor =
        first.eq(Tensor::new(&[true, false], [2])?)?.reshape([size, size / 2 * 2])?;
    from_dense(&rng.uniform(kept.shape(), 0.5, 1.0, DType::F32)?.mul(&kept)?, 0.0)?.to_nm(2, 4)
}
