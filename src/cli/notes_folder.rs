//! A folder of notes, as the one file that the server imports.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use ingle_guest::protocol::LARGEST_NOTE;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::memory::{LARGEST_UPLOAD, Refused, text_of};

/// A file is sent as it is. Of a folder, what can't be a note is left out and listed, and what is hidden is passed over.
pub fn upload(path: &Path) -> Result<(File, Vec<Refused>)> {
    if !path.is_dir() {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= LARGEST_UPLOAD, "an import can be at most 1 GiB");
        return Ok((file, Vec::new()));
    }
    let (mut zip, mut left_out, mut count) = (ZipWriter::new(BufWriter::new(tempfile::tempfile()?)), Vec::new(), 0);
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let (entry, kind) = entry.and_then(|entry| entry.file_type().map(|kind| (entry.path(), kind)))?;
            let name = entry.strip_prefix(path)?.to_string_lossy().into_owned();
            match name.rsplit('/').next() {
                Some(last) if last.starts_with('.') => {}
                _ if kind.is_dir() => folders.push(entry),
                _ => match read_note(&entry, kind) {
                    Ok(content) => {
                        zip.start_file(
                            name,
                            SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
                        )?;
                        zip.write_all(&content)?;
                        count += 1;
                    }
                    Err(why) => left_out.push(Refused::new(&name, why)),
                },
            }
        }
    }
    let why = left_out.first().map(|Refused { path, reason }| format!(" ({path}: {reason})"));
    ensure!(count > 0, "it has no notes in it{}", why.unwrap_or_default());
    let mut file = zip.finish()?.into_inner()?;
    ensure!(file.stream_position()? <= LARGEST_UPLOAD, "an import can be at most 1 GiB");
    file.rewind()?;
    Ok((file, left_out))
}

fn read_note(path: &Path, kind: fs::FileType) -> io::Result<Vec<u8>> {
    use io::Read;
    if !kind.is_file() {
        return Err(io::Error::other("only plain files are kept, and not links"));
    }
    let mut content = Vec::new();
    File::open(path)?.take(LARGEST_NOTE + 1).read_to_end(&mut content)?;
    text_of(&content).map_err(io::Error::other)?;
    Ok(content)
}
