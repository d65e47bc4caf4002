//! Packing a folder on this computer as the zip file that a server reads.

use std::fs::{self, DirEntry, File};
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Refused, is_system_file};

/// What to do with a file or a folder.
pub enum Choice {
    Send,
    PassOver,
    /// An empty file takes its place, so that the server can say that it was left out.
    SendName,
    Refuse(&'static str),
}

pub struct PackedFolder {
    pub zip: File,
    /// How many files and links are in it.
    pub count: usize,
    pub passed_over: Vec<String>,
    pub refused: Vec<Refused>,
}

/// `choose` is given each path within `top`, and the size of a file. Links are sent as links, and never followed.
pub fn pack(top: &Path, most_bytes: u64, choose: impl Fn(&str, u64) -> Choice) -> io::Result<PackedFolder> {
    let mut zip = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let (mut passed_over, mut refused) = (Vec::new(), Vec::new());
    let (mut count, mut bytes) = (0, 0);
    let mut waiting = entries_of(top)?;
    while let Some(entry) = waiting.pop() {
        if is_system_file(&entry.file_name().to_string_lossy()) {
            continue;
        }
        let place = entry.path();
        let relative = place.strip_prefix(top).unwrap_or(&place);
        let Some(path) = relative.to_str() else {
            refused.push(Refused::new(&relative.to_string_lossy(), "its name is not UTF-8. Rename it"));
            continue;
        };
        let about = match entry.metadata() {
            Ok(about) => about,
            Err(error) => {
                refused.push(Refused::new(path, error));
                continue;
            }
        };
        match choose(path, if about.is_file() { about.len() } else { 0 }) {
            Choice::PassOver => passed_over.push(path.to_owned()),
            Choice::SendName => zip.start_file(path, options)?,
            Choice::Refuse(why) => refused.push(Refused::new(path, why)),
            Choice::Send if about.is_dir() => match entries_of(&place) {
                Ok(entries) if entries.is_empty() => zip.add_directory(path, options)?,
                Ok(entries) => waiting.extend(entries),
                Err(error) => refused.push(Refused::new(path, error)),
            },
            Choice::Send if about.is_symlink() => {
                zip.add_symlink(path, fs::read_link(&place)?.to_string_lossy(), options)?;
                count += 1;
            }
            Choice::Send if about.is_file() => {
                bytes += about.len();
                if bytes > most_bytes {
                    return Err(io::Error::other(format!("it is over {} MiB. Give it in parts", most_bytes >> 20)));
                }
                let file = match File::open(&place) {
                    Ok(file) => file,
                    Err(error) => {
                        refused.push(Refused::new(path, error));
                        continue;
                    }
                };
                zip.start_file(path, options.unix_permissions(about.permissions().mode()))?;
                io::copy(&mut file.take(most_bytes), &mut zip)?;
                count += 1;
            }
            Choice::Send => refused.push(Refused::new(path, "it is not a plain file")),
        }
    }
    let mut zip = zip.finish()?.into_inner()?;
    zip.rewind()?;
    Ok(PackedFolder { zip, count, passed_over, refused })
}

/// The last by name first, because they are taken from the end.
fn entries_of(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.file_name()));
    Ok(entries)
}
