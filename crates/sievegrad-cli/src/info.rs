//! `sievegrad info`

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Value, json};
use sievegrad::io::Contents;
use sievegrad::{AnyTensor, Differentiable, Format, SparseTensor};

use crate::file::Input;
use crate::{Outcome, spy};

const FORMATS: [Format; 6] = [
    Format::Coo,
    Format::Csr,
    Format::Csc,
    Format::Bsr([4, 4]),
    Format::Nm([2, 4]),
    Format::Nm([4, 8]),
];

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// Also draw the entries into this PNG file
    #[arg(long, value_name = "OUT.png", value_parser = png_path)]
    spy: Option<PathBuf>,
    /// Print the description as one JSON object
    #[arg(long)]
    json: bool,
}

/// A slip such as `--spy a.mtx` must not overwrite data.
fn png_path(text: &str) -> Result<PathBuf, &'static str> {
    if text.to_lowercase().ends_with(".png") {
        Ok(text.into())
    } else {
        Err("the name must end in .png")
    }
}

pub fn run(Options { input, spy, json }: Options, out: &mut impl Write) -> Outcome {
    let contents = input.read()?;
    if let Some(path) = spy {
        spy::save_png(input.matrix_in(&contents)?.into_sparse()?.pattern(), &path)?;
    }
    match contents {
        Contents::One(tensor) if json => writeln!(out, "{}", Summary::of(&tensor)?.to_json())?,
        Contents::One(tensor) => Summary::of(&tensor)?.write(out)?,
        Contents::Named(tensors) if json => {
            let described = tensors
                .iter()
                .map(|(name, tensor)| Ok((name.clone(), Summary::of(tensor)?.to_json())));
            writeln!(
                out,
                "{}",
                json!({"tensors": described.collect::<Outcome<serde_json::Map<_, _>>>()?})
            )?;
        }
        Contents::Named(tensors) => {
            for (name, tensor) in &tensors {
                writeln!(out, "{}: {}", name.escape_debug(), Summary::of(tensor)?.headline())?;
            }
        }
    }
    Ok(())
}

struct Summary<'a> {
    tensor: &'a AnyTensor,
    format: String,
    /// As COO. Of a dense tensor, the nonzero elements.
    entries: SparseTensor,
    row_lengths: Option<RowLengths>,
    bytes: Vec<(String, Option<f64>)>,
}

struct RowLengths {
    min: usize,
    median: f64,
    mean: f64,
    max: usize,
    empty: usize,
}

impl RowLengths {
    fn of(matrix: &SparseTensor) -> Outcome<Option<Self>> {
        let &[rows @ (1..), _] = matrix.shape() else { return Ok(None) };
        let mut lengths: Vec<_> =
            matrix.pattern().coordinates()?[0].chunk_by(u32::eq).map(<[_]>::len).collect();
        lengths.sort_unstable();
        let empty = rows - lengths.len();
        let nth = |n: usize| n.checked_sub(empty).map_or(0, |n| lengths[n]);
        let median = (nth(rows / 2) + nth((rows - 1) / 2)) as f64 / 2.0;
        Ok(Some(Self {
            min: nth(0),
            median,
            mean: matrix.nnz() as f64 / rows as f64,
            max: nth(rows - 1),
            empty,
        }))
    }
}

impl<'a> Summary<'a> {
    fn of(tensor: &'a AnyTensor) -> Outcome<Self> {
        let (format, entries) = match tensor {
            AnyTensor::Sparse(sparse) => (sparse.format().to_string(), sparse.to_coo()?),
            scalar if scalar.shape().is_empty() => {
                ("dense".into(), scalar.expand_dims(0)?.into_sparse()?)
            }
            dense => ("dense".into(), dense.clone().into_sparse()?.to_coo()?),
        };
        let dense = tensor
            .shape()
            .iter()
            .fold(tensor.dtype().size() as f64, |bytes, &size| bytes * size as f64);
        let mut bytes = vec![("dense".into(), Some(dense))];
        for format in
            FORMATS.into_iter().filter(|&format| entries.ndim() == 2 || format == Format::Coo)
        {
            bytes.push((format.to_string(), entries.nbytes_as(format)?.map(|bytes| bytes as f64)));
        }
        Ok(Self { tensor, format, row_lengths: RowLengths::of(&entries)?, entries, bytes })
    }

    fn to_json(&self) -> Value {
        let whole =
            |bytes: f64| if bytes < u64::MAX as f64 { json!(bytes as u64) } else { json!(bytes) };
        let lengths = self.row_lengths.as_ref().map(|RowLengths { min, median, mean, max, empty }| json!({"min": min, "median": median, "mean": mean, "max": max, "empty": empty}));
        json!({
            "shape": self.tensor.shape(),
            "dtype": self.tensor.dtype().name(),
            "format": self.format,
            "nnz": self.entries.nnz(),
            "density": self.entries.density(),
            "row_lengths": lengths,
            "bytes": Value::from_iter(self.bytes.iter().map(|(format, bytes)| (format, bytes.map(whole)))),
        })
    }

    fn headline(&self) -> String {
        let sizes: Vec<_> = self.tensor.shape().iter().map(usize::to_string).collect();
        let shape = if sizes.is_empty() { "scalar".into() } else { sizes.join(" x ") };
        let (counted, bytes) = match self.tensor {
            AnyTensor::Sparse(sparse) => ("stored", sparse.nbytes()),
            dense => ("nonzero", dense.values().nbytes()),
        };
        let (nnz, bytes) = (HumanCount(self.entries.nnz() as u64), DecimalBytes(bytes as u64));
        format!(
            "{shape} {}, {}: {nnz} {counted} ({}), {bytes}",
            self.tensor.dtype(),
            self.format,
            percent(self.entries.density())
        )
    }

    fn write(&self, out: &mut impl Write) -> Outcome {
        writeln!(out, "{}", self.headline())?;
        if let Some(RowLengths { min, median, mean, max, empty }) = self.row_lengths {
            writeln!(
                out,
                "row lengths: min {min}, median {median}, mean {mean:.1}, max {max}; {empty} rows are empty"
            )?;
        }
        writeln!(out, "\n{:8} {:>12} {:>10}", "format", "bytes", "of dense")?;
        let dense = self.bytes[0].1.unwrap_or(0.0).max(1.0);
        for (format, bytes) in &self.bytes {
            match *bytes {
                Some(bytes) if bytes < 1e18 => writeln!(
                    out,
                    "{format:8} {:>12} {:>10}",
                    DecimalBytes(bytes as u64).to_string(),
                    percent(bytes / dense)
                )?,
                Some(bytes) => {
                    writeln!(out, "{format:8} {bytes:>10.2e} B {:>10}", percent(bytes / dense))?
                }
                None => writeln!(out, "{format:8} does not fit")?,
            }
        }
        if self.entries.ndim() == 2 {
            writeln!(out, "\n{}", spy::for_terminal(self.entries.pattern())?)?;
        }
        Ok(())
    }
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        tiny if tiny > 0.0 && tiny < 0.01 => format!("{tiny:.1e}%"),
        percent => format!("{percent:.2}%"),
    }
}
