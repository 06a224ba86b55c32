//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use crate::{Error, Result};

/// Has `write` fill a temporary file, which then takes the place of `path`. If anything fails, what
/// was there stays. An earlier file's permissions are kept, and a link is written through.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, write).map_err(|cause| Error::Io { path: path.into(), cause })
}

fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let earlier = fs::metadata(&target).ok();
    if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
        return Err(io::Error::other("it is there already, and is not a plain file"));
    }
    let create = |temporary: &Path| File::create_new(temporary);
    let temporary = tempfile::Builder::new()
        .prefix(".sievegrad")
        .make_in(target.parent().unwrap_or(&target), create)?;
    if let Some(earlier) = earlier {
        // Renaming would not respect a write-protected file.
        File::options().write(true).open(&target)?;
        temporary.as_file().set_permissions(earlier.permissions())?;
    }
    let mut buffered = BufWriter::new(temporary.as_file());
    write(&mut buffered)?;
    buffered.into_inner()?.sync_all()?;
    temporary.persist(target)?;
    Ok(())
}
