//! Which cells of an edge list's lines hold what, found from its first edge and the header above it.

use sievegrad_cpu::Structure;
use smallvec::SmallVec;

use crate::io::text::{Grammar, Plain, TextFile, Value, fields, integer, quoted, real};
use crate::{Error, Result};

/// A title and a header take no more lines than this, comments and blank lines aside.
const MOST_HEADING_LINES: usize = 8;

const SEPARATORS: [u8; 4] = [b';', b',', b'\t', b' '];

/// Column names, in lower case and with only their letters and digits. The earlier is preferred.
const SOURCES: &str =
    "source src from fromnodeid fromnode sourceid sourcenode start row rows node1 id1 u i";
const TARGETS: &str = "target dst dest destination to tonodeid tonode targetid targetnode end col cols column node2 id2 v j";
const WEIGHTS: &str = "weight weights edgeweight value values val data w";
const ROW_NUMBERS: &str = "edgeid index unnamed0";
const NO_WEIGHTS: &str = "id edgeid index unnamed0 key time timestamp unixts date year label type";

/// What a spreadsheet writes in a cell that it cannot compute. It is no comment.
const CELL_ERRORS: &str = "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL!";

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

fn is_among(known: &str, word: &[u8]) -> bool {
    known.split(' ').any(|known| known.as_bytes() == word)
}

fn opens_comment(word: &[u8]) -> bool {
    matches!(word, [b'#' | b'%', ..] | [b'/', b'/', ..]) && !is_among(CELL_ERRORS, word)
}

pub(super) fn is_comment(line: &[u8]) -> bool {
    fields(line).next().is_some_and(opens_comment)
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
    let all = all.take_while(|cell| separator != b' ' || !opens_comment(cell));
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
        let (mut header, mut headings) = (Vec::new(), Vec::<(Vec<u8>, Error)>::new());
        while headings.len() <= MOST_HEADING_LINES {
            let mut ahead = file.peek()?.map(<[u8]>::to_vec);
            let (Some(line), next) = (ahead.next(), ahead.next()) else { break };
            drop(ahead);
            if !holds_nothing(&line) && !numbers_the_columns(&line, &next.unwrap_or_default()) {
                let error = |problem| file.malformed(file.line_number() + 1, problem);
                if let Some(columns) = SEPARATORS
                    .into_iter()
                    .find_map(|separator| Self::of(&header, &line, separator, shape))
                {
                    let columns = columns.map_err(error)?;
                    let broken =
                        headings.into_iter().find(|(line, _)| columns.is_nearly_an_edge(line));
                    return broken.map_or(Ok(Some(columns)), |(_, error)| Err(error));
                }
                let not_an_edge = error(format!(
                    "{} is not two node numbers; number the nodes from 0",
                    quoted(line.trim_ascii())
                ));
                let is_below_header = is_named(&header) && !is_comment(&header) && !is_named(&line);
                if is_below_header || fields(&line).next().and_then(real).is_some() {
                    return Err(not_an_edge);
                }
                headings.push((line.clone(), not_an_edge));
            }
            if fields(&line).next().is_some() && (!is_comment(&line) || headings.is_empty()) {
                header = line;
            }
            file.line()?;
        }
        let is_only_a_header = is_named(&header) && headings.len() <= MOST_HEADING_LINES;
        headings
            .into_iter()
            .next()
            .filter(|_| !is_only_a_header)
            .map_or(Ok(None), |(_, error)| Err(error))
    }

    /// Such a line must not be passed over as a title.
    fn is_nearly_an_edge(&self, line: &[u8]) -> bool {
        let cells = cells(line, self.usual_separator);
        cells.len() == self.count && self.nodes.iter().any(|&at| integer(cells[at]).is_some())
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
        let is_called =
            |known, at: usize| names.len() == cells.len() && is_among(known, names[at].as_bytes());
        let is_index = |at: usize| {
            at == 0 && names.len() > 2 && (names[0].is_empty() || is_called(ROW_NUMBERS, 0))
        };
        let mut filled = (0..cells.len()).filter(|&at| !cells[at].is_empty() && !is_index(at));
        let nodes = named.or_else(|| Some([filled.next()?, filled.next()?]))?;
        nodes.iter().try_for_each(|&at| integer(cells.get(at)?).map(drop))?;

        let weights: Vec<usize> =
            match names.iter().position(|name| is_among(WEIGHTS, name.as_bytes())) {
                Some(at) if !nodes.contains(&at) => vec![at],
                _ if named.is_none() => filled.filter(|&at| !is_called(NO_WEIGHTS, at)).collect(),
                _ => {
                    let could_be = |at: usize| {
                        names.get(at).is_none_or(|name| {
                            !name.is_empty()
                                && !is_among(NO_WEIGHTS, name.as_bytes())
                                && weight(cells[at], b';').is_ok()
                        })
                    };
                    filled.filter(|&at| !nodes.contains(&at) && could_be(at)).collect()
                }
            };
        if line.contains(&b'{') && named.is_none() {
            let advice = "save it from NetworkX with data=False, or with write_weighted_edgelist";
            return Some(Err(format!("the edge has a dict of attributes; {advice}")));
        }
        // A first column called `id` could number the edges, or be their source.
        let is_unclear = named.is_none() && is_called("id key", 0) && cells.len() > 2;
        if weights.len() > 1 || is_unclear && !weights.iter().any(|&at| is_called(WEIGHTS, at)) {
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

/// Whether `line` is the header that pandas gives columns without names, above an index.
fn numbers_the_columns(line: &[u8], next: &[u8]) -> bool {
    SEPARATORS.into_iter().any(|separator| {
        let is_indexed = cells(next, separator).first().is_some_and(|first| !first.is_empty());
        matches!(cells(line, separator)[..], [b"", b"0", b"1"] | [b"", b"0", b"1", b"2"])
            && is_indexed
    })
}

fn is_named(header: &[u8]) -> bool {
    SEPARATORS.into_iter().any(|separator| named_nodes(&names(header, separator)).is_some())
}

fn named_nodes(names: &[String]) -> Option<[usize; 2]> {
    let [source, target] = [SOURCES, TARGETS].map(|known| {
        known.split(' ').find_map(|known| names.iter().position(|name| name == known))
    });
    Some([source?, target?])
}

/// A comma is a decimal point, unless it could be marking thousands. Beside a point, the later is.
fn weight(cell: &[u8], separator: u8) -> Result<f64, String> {
    let Some(comma) = cell.iter().position(|&byte| byte == b',') else {
        return real(cell)
            .ok_or_else(|| format!("weight {} is not {}", quoted(cell), f64::DESCRIPTION));
    };
    if let Some(point) = cell.iter().position(|&byte| byte == b'.') {
        let thousands = if point < comma { b'.' } else { b',' };
        return weight(
            &cell.iter().copied().filter(|&byte| byte != thousands).collect::<Vec<_>>(),
            b';',
        );
    }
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
        let miscounted = || format!("the line fills {} columns, not {}", cells.len(), self.count);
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
