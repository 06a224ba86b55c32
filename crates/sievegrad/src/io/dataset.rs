//! A folder that holds a graph whose nodes are to be classified.

use std::path::{Path, PathBuf};

use super::Opened;
use super::kind::Kind;
use super::text::{TextFile, fields, integer, quoted};
use crate::{AnyTensor, DType, Differentiable, Error, Result, SparseTensor, Tensor};

/// Features with more of their elements nonzero than this are faster dense.
const DENSE_ABOVE: f64 = 0.25;

/// A graph with features, a class for each node, and a split of the nodes.
#[derive(Debug, Clone)]
pub struct GraphDataset {
    /// `[nodes, nodes]` f32 CSR, as given: no loops are added and nothing is normalized.
    pub adjacency: SparseTensor,
    /// `[nodes, features]` f32: CSR if at most a quarter are nonzero, and dense otherwise.
    pub features: AnyTensor,
    /// Each node's class, renumbered in order from 0. A node in no split has -1.
    pub labels: Tensor,
    /// How many classes there are.
    pub classes: usize,
    /// The nodes to learn from.
    pub train: Tensor,
    /// The nodes that choose the best epoch.
    pub validation: Tensor,
    /// The nodes to report on.
    pub test: Tensor,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Split {
    Train,
    Validation,
    Test,
    None,
}

impl GraphDataset {
    /// Reads the matrices `adjacency` and `features` in any format that [`load`](super::load) takes,
    /// `labels.txt` with an integer per node, and `split.txt` with `train`, `val`, `test` or `none`
    /// per node. The graph may also be named `edges` or `graph`. An edge list is undirected.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let adjacency_path = matrix_path(folder, &["adjacency", "edges", "graph"])?;
        let features_path = matrix_path(folder, &["features"])?;
        if let Opened::EdgeList(_) = super::open(&features_path)? {
            return Err(malformed(
                &features_path,
                "features cannot be an edge list; save them as .mtx, .npy or .npz".into(),
            ));
        }
        let features = checked_matrix(&features_path, super::load(&features_path)?)?;
        let adjacency = match super::open(&adjacency_path)? {
            Opened::EdgeList(file) => {
                undirected(&super::edge_list::read(file, Some(features.shape()[0]))?)?.into()
            }
            _ => super::load(&adjacency_path)?,
        };
        let adjacency = checked_matrix(&adjacency_path, adjacency)?;
        let (nodes, shape) = (adjacency.shape()[0], adjacency.shape());
        if shape[1] != nodes {
            return Err(malformed(&adjacency_path, format!("shape {shape:?} is not square")));
        }
        let labels = per_node(&folder.join("labels.txt"), nodes, "an integer label", integer)?;
        let split_path = folder.join("split.txt");
        let splits = per_node(&split_path, nodes, "train, val, test or none", Split::parse)?;
        for (split, name) in
            [(Split::Train, "train"), (Split::Validation, "val"), (Split::Test, "test")]
        {
            if !splits.contains(&split) {
                return Err(malformed(&split_path, format!("no node is marked {name}")));
            }
        }
        let rows = features.shape()[0];
        if rows != nodes {
            return Err(malformed(
                &features_path,
                format!("there are {rows} rows, but the graph has {nodes} nodes"),
            ));
        }
        Self::new(&adjacency, &features, &labels, &splits)
    }

    pub(super) fn new(
        adjacency: &AnyTensor,
        features: &AnyTensor,
        labels: &[i64],
        splits: &[Split],
    ) -> Result<Self> {
        let used = labels.iter().zip(splits).filter(|(_, split)| **split != Split::None);
        let mut classes: Vec<i64> = used.map(|(&label, _)| label).collect();
        classes.sort_unstable();
        classes.dedup();
        let class_of = |node: usize| match splits[node] {
            Split::None => -1,
            _ => classes.partition_point(|&class| class < labels[node]) as i64,
        };
        let nodes_in = |split| {
            let nodes: Vec<i64> =
                (0..).zip(splits).filter(|(_, own)| **own == split).map(|(node, _)| node).collect();
            Tensor::new(&nodes, [nodes.len()])
        };
        let nonzero =
            features.values().ne(0)?.to_vec::<bool>()?.iter().filter(|&&nonzero| nonzero).count();
        let is_dense =
            nonzero as f64 > DENSE_ABOVE * features.shape().iter().product::<usize>() as f64;
        Ok(Self {
            adjacency: adjacency.to_csr()?,
            features: if is_dense {
                features.to_dense()?.into()
            } else {
                features.to_csr()?.into()
            },
            labels: Tensor::from_fn([labels.len()], class_of)?,
            classes: classes.len(),
            train: nodes_in(Split::Train)?,
            validation: nodes_in(Split::Validation)?,
            test: nodes_in(Split::Test)?,
        })
    }
}

impl Split {
    fn parse(word: &[u8]) -> Option<Self> {
        match &word.to_ascii_lowercase()[..] {
            b"train" => Some(Self::Train),
            b"val" | b"valid" | b"validation" => Some(Self::Validation),
            b"test" => Some(Self::Test),
            b"none" => Some(Self::None),
            _ => None,
        }
    }
}

fn malformed(path: &Path, problem: String) -> Error {
    Error::Malformed { path: path.into(), line: None, problem }
}

/// The one file in `folder` that has one of these `names` and the ending of a matrix file.
fn matrix_path(folder: &Path, names: &[&str]) -> Result<PathBuf> {
    let paths = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        paths.map_err(|cause| Error::Io { path: folder.into(), cause })?;
    paths.retain(|path| {
        Kind::of(path).is_ok()
            && path
                .file_prefix()
                .is_some_and(|own| names.iter().any(|name| own.eq_ignore_ascii_case(name)))
    });
    paths.sort();
    match &paths[..] {
        [path] => Ok(path.clone()),
        [first, second, ..] => {
            Err(malformed(first, format!("{} is there too; keep one", second.display())))
        }
        [] => {
            let cause = std::io::Error::new(
                std::io::ErrorKind::NotFound,
                "no such file, in this format or another",
            );
            Err(Error::Io { path: folder.join(format!("{}.mtx", names[0])), cause })
        }
    }
}

/// Each edge both ways. One that is listed both ways keeps each way's own weight.
fn undirected(edges: &SparseTensor) -> Result<SparseTensor> {
    let reversed = edges.t()?;
    let unlisted =
        edges.map_values(|weights| weights.full_like(1.0))?.values_at(reversed.pattern())?.eq(0)?;
    edges.add(&reversed.map_values(|weights| weights.mul(unlisted))?)
}

fn checked_matrix(path: &Path, matrix: AnyTensor) -> Result<AnyTensor> {
    if matrix.shape().len() != 2 {
        return Err(malformed(path, format!("shape {:?} is not a matrix", matrix.shape())));
    }
    let matrix = matrix.to_dtype(DType::F32)?;
    let values = matrix.values();
    if values.size() > 0 && !values.abs()?.max(None)?.item::<f32>()?.is_finite() {
        return Err(malformed(path, "a value is NaN, or too large for float32".into()));
    }
    Ok(matrix)
}

/// One word per node. Blank lines and comments are skipped, and so are a title and a header if
/// exactly `nodes` lines follow them.
fn per_node<T>(
    path: &Path,
    nodes: usize,
    expected: &str,
    parse: fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>> {
    let mut file = TextFile::open(path)?;
    let (mut values, mut heading) = (Vec::new(), None);
    while let Some(line) = file.line()? {
        let words: Vec<_> =
            fields(line).take_while(|word| !matches!(word[0], b'#' | b'%')).collect();
        let Some(first) = words.first() else { continue };
        if let (Some(value), 1) = (parse(first), words.len()) {
            values.push(value);
            continue;
        }
        let problem = format!("{} is not {expected}", quoted(line.trim_ascii()));
        let error = file.malformed(file.line_number(), problem);
        if !values.is_empty() {
            return Err(error);
        }
        heading.get_or_insert(error);
    }
    match heading {
        _ if values.len() == nodes => Ok(values),
        Some(not_a_heading) if values.len() < nodes => Err(not_a_heading),
        _ => Err(file.malformed(
            None,
            format!("there are {} entries, but the graph has {nodes} nodes", values.len()),
        )),
    }
}
