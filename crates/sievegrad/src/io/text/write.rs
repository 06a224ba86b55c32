//! Writing a line per entry, formatted on all threads.

use std::io::{self, Write};
use std::path::Path;

use sievegrad_cpu::Context;

use super::Value;
use crate::io::kind::Compression;
use crate::io::write_atomically;
use crate::{DType, Pattern, Result, Tensor};

const LINES_PER_TASK: usize = 4096;
const TASKS_AT_ONCE: usize = 64;

/// The contents of a text file.
pub(crate) struct Lines {
    pub heading: String,
    /// Whose coordinates start the lines.
    pub pattern: Option<Pattern>,
    /// What those count from.
    pub first: i64,
    /// What ends the lines, on the CPU.
    pub values: Option<Tensor>,
    pub separator: u8,
}

impl Lines {
    pub fn save(&self, path: &Path) -> Result<()> {
        let lists = self.pattern.as_ref().map_or(Ok(Vec::new()), Pattern::coordinates)?;
        let values = self
            .values
            .as_ref()
            .map(|values| values.to(crate::Device::Cpu)?.to_dtype(values.dtype().widest()))
            .transpose()?;
        let write = |out: &mut dyn Write| match &values {
            Some(reals) if reals.dtype() == DType::F64 => {
                self.write::<f64>(&lists, Some(reals.array.host()), out)
            }
            _ => self.write::<i64>(
                &lists,
                values.as_ref().map(|integers| integers.array.host()),
                out,
            ),
        };
        write_atomically(path, |file| match Compression::of(path) {
            None => write(file),
            Some(Compression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(file, Default::default());
                write(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Some(Compression::Bzip2) => {
                let mut encoder = bzip2::write::BzEncoder::new(file, Default::default());
                write(&mut encoder).and_then(|()| encoder.try_finish())
            }
        })
    }

    fn write<V: Value>(
        &self,
        lists: &[&[u32]],
        values: Option<&[V]>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        out.write_all(self.heading.as_bytes())?;
        let (count, first, separator) =
            (values.map_or_else(|| lists[0].len(), <[V]>::len), self.first, self.separator);
        let mut texts = vec![Vec::new(); count.div_ceil(LINES_PER_TASK).min(TASKS_AT_ONCE)];
        for start in (0..count).step_by(LINES_PER_TASK * TASKS_AT_ONCE) {
            let mut jobs: Vec<_> = (start..count).step_by(LINES_PER_TASK).zip(&mut texts).collect();
            Context::default().each(&mut jobs, &|(start, text)| {
                text.clear();
                for entry in *start..count.min(*start + LINES_PER_TASK) {
                    for list in lists {
                        (i64::from(list[entry]) + first).write(text);
                        text.push(separator);
                    }
                    match values {
                        Some(values) => values[entry].write(text),
                        None => _ = text.pop(),
                    }
                    text.push(b'\n');
                }
            });
            jobs.iter().try_for_each(|(_, text)| out.write_all(text))?;
        }
        Ok(())
    }
}
