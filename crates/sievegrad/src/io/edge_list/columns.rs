//! Which cells of an edge list's lines hold what, found from its first edge and the header above it.

use sievegrad_cpu::Structure;
use smallvec::SmallVec;

use crate::Result;
use crate::io::text::{Grammar, Plain, TextFile, Value, fields, integer, quoted, real};

/// A title and a header take no more lines than this, comments and blank lines aside.
const MOST_HEADING_LINES: usize = 8;

/// Column names, in lower case and with only their letters and digits.
const SOURCES: &[&str] = &[
    "source",
    "src",
    "from",
    "fromnodeid",
    "fromnode",
    "sourceid",
    "sourcenode",
    "start",
    "row",
    "rows",
    "node1",
    "id1",
    "u",
    "i",
];
const TARGETS: &[&str] = &[
    "target",
    "dst",
    "dest",
    "destination",
    "to",
    "tonodeid",
    "tonode",
    "targetid",
    "targetnode",
    "end",
    "col",
    "cols",
    "column",
    "node2",
    "id2",
    "v",
    "j",
];
const WEIGHTS: &[&str] =
    &["weight", "weights", "edgeweight", "value", "values", "val", "data", "w"];
const NO_WEIGHTS: &[&str] = &[
    "",
    "id",
    "edgeid",
    "index",
    "unnamed0",
    "key",
    "time",
    "timestamp",
    "unixts",
    "date",
    "year",
    "label",
    "type",
];

type Cells<'a> = SmallVec<[&'a [u8]; 4]>;

pub(super) struct Columns {
    /// A space stands for any run of spaces and tabs.
    separator: u8,
    /// The places of the source and the target.
    nodes: [usize; 2],
    weight: Option<usize>,
    /// How many cells a line may fill.
    count: usize,
    sizes: [usize; 2],
    /// What the first edge has between its cells.
    usual_separator: u8,
}

pub(super) fn is_comment(line: &[u8]) -> bool {
    fields(line)
        .next()
        .is_some_and(|first| matches!(first[0], b'#' | b'%') || first.starts_with(b"//"))
}

fn holds_nothing(line: &[u8]) -> bool {
    fields(line).next().is_none() || is_comment(line)
}

/// A line's cells, without their quotes, and without empty ones or a comment at its end.
fn cells(line: &[u8], separator: u8) -> Cells<'_> {
    let mut is_quoted = false;
    let ends_cell = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        !is_quoted && (byte == separator || separator == b' ' && byte == b'\t')
    };
    let all = line
        .split(ends_cell)
        .map(<[u8]>::trim_ascii)
        .filter(|cell| separator != b' ' || !cell.is_empty());
    let all = all.take_while(|cell| separator != b' ' || cell[0] != b'#');
    let mut cells: Cells = all
        .map(|cell| {
            cell.strip_prefix(b"\"")
                .and_then(|cell| cell.strip_suffix(b"\""))
                .unwrap_or(cell)
                .trim_ascii()
        })
        .collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

fn names(header: &[u8], separator: u8) -> Vec<String> {
    let header = &header[header.iter().take_while(|byte| matches!(byte, b'#' | b'%')).count()..];
    let name = |cell: &[u8]| {
        cell.iter()
            .filter(|byte| byte.is_ascii_alphanumeric())
            .map(|byte| char::from(byte.to_ascii_lowercase()))
            .collect()
    };
    cells(header, separator).into_iter().map(name).collect()
}

impl Columns {
    /// Reads up to the first edge, if there is one. Nodes must lie within `shape`.
    pub fn find(file: &mut TextFile, shape: Option<[usize; 2]>) -> Result<Option<Self>> {
        let (mut header, mut headings) = (Vec::new(), Vec::new());
        loop {
            let Some(line) = file.peek()?.next().map(<[u8]>::to_vec) else { break };
            if !holds_nothing(&line) {
                let found = [b';', b',', b'\t', b' ']
                    .into_iter()
                    .find_map(|separator| Self::of(&header, &line, separator, shape));
                let starts_with_number = fields(&line).next().and_then(real).is_some();
                let not_an_edge = format!(
                    "{} is not two node numbers; number the nodes from 0",
                    quoted(line.trim_ascii())
                );
                let error = |problem| file.malformed(file.line_number() + 1, problem);
                match found {
                    Some(columns) => return columns.map(Some).map_err(error),
                    None if starts_with_number
                        || Self::is_named(&header)
                            && !Self::is_named(&line)
                            && !is_comment(&header) =>
                    {
                        return Err(error(not_an_edge));
                    }
                    None => headings.push(error(not_an_edge)),
                }
            }
            if headings.len() > MOST_HEADING_LINES {
                break;
            }
            if fields(&line).next().is_some() && (!is_comment(&line) || headings.is_empty()) {
                header = line;
            }
            file.line()?;
        }
        headings.into_iter().next().filter(|_| !Self::is_named(&header)).map_or(Ok(None), Err)
    }

    fn is_named(header: &[u8]) -> bool {
        [b';', b',', b'\t', b' ']
            .into_iter()
            .any(|separator| named_nodes(&names(header, separator)).is_some())
    }

    /// `None` if `line` is not an edge when it is cut at `separator`.
    fn of(
        header: &[u8],
        line: &[u8],
        separator: u8,
        shape: Option<[usize; 2]>,
    ) -> Option<Result<Self, String>> {
        let (cells, names) = (cells(line, separator), names(header, separator));
        // A comment is a header only if it has a name for each cell.
        let names =
            if is_comment(header) && names.len() != cells.len() { Vec::new() } else { names };
        let named = named_nodes(&names);
        // Without names, blanks may be mixed.
        if separator == b'\t' && named.is_none() && !names.first().is_some_and(String::is_empty) {
            return None;
        }
        let is_index = |at: usize| at == 0 && names.len() > 2 && names[0].is_empty();
        let mut filled = (0..cells.len()).filter(|&at| !cells[at].is_empty() && !is_index(at));
        let nodes = named.or_else(|| Some([filled.next()?, filled.next()?]))?;
        nodes.iter().try_for_each(|&at| integer(cells.get(at)?).map(drop))?;

        let weights: Vec<usize> = match names.iter().position(|name| WEIGHTS.contains(&&name[..])) {
            Some(at) if !nodes.contains(&at) => vec![at],
            _ if named.is_none() => filled.collect(),
            _ => {
                let could_be = |at: usize| {
                    names.get(at).is_none_or(|name| {
                        !NO_WEIGHTS.contains(&&name[..]) && weight(cells[at], b';').is_ok()
                    })
                };
                filled.filter(|&at| !nodes.contains(&at) && could_be(at)).collect()
            }
        };
        if weights.len() > 1 {
            return Some(Err(format!(
                "there are {} columns; name the source, target and weight in a header",
                cells.len()
            )));
        }
        let usual_separator =
            if separator == b' ' && line.contains(&b'\t') { b'\t' } else { separator };
        let count = if named.is_some() { cells.len().max(names.len()) } else { cells.len() };
        Some(Ok(Self {
            separator,
            nodes,
            weight: weights.first().copied(),
            count,
            sizes: shape.unwrap_or([Structure::LIMIT; 2]),
            usual_separator,
        }))
    }
}

fn named_nodes(names: &[String]) -> Option<[usize; 2]> {
    let [source, target] = [SOURCES, TARGETS]
        .map(|known| known.iter().find_map(|known| names.iter().position(|name| name == known)));
    Some([source?, target?])
}

/// A comma is a decimal point, unless it could be marking thousands.
fn weight(cell: &[u8], separator: u8) -> Result<f64, String> {
    let Some(comma) = cell.iter().position(|&byte| byte == b',') else {
        return real(cell)
            .ok_or_else(|| format!("weight {} is not {}", quoted(cell), f64::DESCRIPTION));
    };
    if separator != b';'
        && cell.len() == comma + 4
        && integer(&cell[..comma]).is_some_and(|whole| (1..1000).contains(&whole.abs()))
    {
        return Err(format!("the comma in weight {} may mark decimals or thousands", quoted(cell)));
    }
    let pointed = [&cell[..comma], b".", &cell[comma + 1..]].concat();
    real(&pointed).ok_or_else(|| format!("weight {} is not a number", quoted(cell)))
}

impl Grammar<f64> for Columns {
    fn plain(&self) -> Option<Plain> {
        let is_plain = self.nodes == [0, 1] && self.weight.is_none_or(|at| at == 2);
        is_plain.then_some(Plain {
            indices: 2,
            first: 0,
            sizes: self.sizes,
            has_value: self.weight.is_some(),
            separator: self.usual_separator,
        })
    }

    fn parse(&self, line: &[u8]) -> Result<Option<([u32; 2], f64)>, String> {
        if holds_nothing(line) {
            return Ok(None);
        }
        let cells = cells(line, self.separator);
        let miscounted = || format!("the line has {} columns, not {}", cells.len(), self.count);
        let cell = |at: usize| {
            cells.get(at).copied().filter(|_| cells.len() <= self.count).ok_or_else(miscounted)
        };
        let node = |axis: usize| {
            let (cell, size) = (cell(self.nodes[axis])?, self.sizes[axis]);
            match integer(cell) {
                Some(node) if (0..size as i64).contains(&node) => Ok(node as u32),
                Some(node) => {
                    Err(format!("node {node} is not among the {size} nodes, which count from 0"))
                }
                None => Err(format!("node {} is not a whole number", quoted(cell))),
            }
        };
        Ok(Some((
            [node(0)?, node(1)?],
            self.weight.map_or(Ok(1.0), |at| weight(cell(at)?, self.separator))?,
        )))
    }
}
