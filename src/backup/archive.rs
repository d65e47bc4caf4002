//! The archive's format: [`HEADING`] first, then files at their paths in the data folder, and [`REPORT`] last.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Component, Path};

use base::ids::{Digest, MachineId, one_line};
use base::sys::Doing;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use store::Time;
use tar::{EntryType, Header};

use super::{Error, Result};

/// In format 2, a clone's disk may be stored as what it does not share with another.
const FORMAT: u32 = 2;
const HEADING: &str = "backup.json";
const REPORT: &str = "report.json";

pub const DATABASE: &str = "ingle.db";
pub const VAULT_KEY: &str = "vault.key";
pub const SETTINGS: &str = "ingle.toml";
pub const IMAGES: &str = "images";

/// All that can be at the top of an archive. The database is last, because a restore puts them in place in this order.
pub const PARTS: [&str; 8] = [IMAGES, SETTINGS, VAULT_KEY, "tls", "files", "memory", "machines", DATABASE];

#[derive(Serialize, Deserialize)]
struct Heading {
    format: u32,
    /// Of the Ingle that wrote it.
    version: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub taken_at: Time,
    pub agents: usize,
    pub has_disks: bool,
    /// The machines whose disks are in it, each with the image under them.
    pub disks: Vec<(MachineId, Digest)>,
    /// Those whose disks were wanted and are not, each with why.
    pub left_out: Vec<String>,
}

pub struct Writer<W: Write>(tar::Builder<BufWriter<GzEncoder<W>>>);

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut writer =
            Self(tar::Builder::new(BufWriter::with_capacity(256 << 10, GzEncoder::new(output, Compression::fast()))));
        writer.add_json(HEADING, &Heading { format: FORMAT, version: env!("CARGO_PKG_VERSION").to_owned() })?;
        Ok(writer)
    }

    fn add_json(&mut self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec_pretty(value)?;
        self.add_stream(name.as_ref(), json.len() as u64, &mut &json[..])
    }

    fn add_stream(&mut self, name: &Path, size: u64, content: &mut dyn Read) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        self.0.append_data(&mut header, name, content)
    }

    /// A file without its holes, or a folder with all that is in it. Whatever is not there, or goes meanwhile, is passed over.
    pub fn add(&mut self, name: &Path, path: &Path) -> io::Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened.doing(format!("read {}", path.display()))?,
        };
        if !file.metadata()?.is_dir() {
            return self.0.append_file(name, &mut file);
        }
        let mut header = Header::new_gnu();
        header.set_metadata(&file.metadata()?);
        self.0.append_data(&mut header, name, io::empty())?;
        let entries = match fs::read_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.doing(format!("read {}", path.display()))?,
        };
        for entry in entries {
            let entry = entry?;
            self.add(&name.join(entry.file_name()), &entry.path())?;
        }
        Ok(())
    }

    pub fn finish(mut self, report: &Report) -> io::Result<()> {
        self.add_json(REPORT, report)?;
        self.0.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()
    }
}

/// One folder of an archive.
pub struct Within<'a, W: Write> {
    pub archive: &'a mut Writer<W>,
    pub folder: &'a Path,
}

impl<W: Write> machine::backup::Destination for Within<'_, W> {
    fn add_folder(&mut self, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Directory);
        header.set_size(0);
        header.set_mode(0o700);
        self.archive.0.append_data(&mut header, self.folder.join(name), io::empty())
    }

    fn add_file(&mut self, name: &Path, file: &mut File) -> io::Result<()> {
        self.archive.0.append_file(self.folder.join(name), file)
    }

    fn add_stream(&mut self, name: &Path, size: u64, content: &mut dyn Read) -> io::Result<()> {
        self.archive.add_stream(&self.folder.join(name), size, content)
    }
}

pub type Entry<'a, R> = tar::Entry<'a, GzDecoder<R>>;

/// Reads an archive to its very end. `take` gets each file and folder, with a path that is under one of [`PARTS`].
pub fn read<R: Read>(input: R, mut take: impl FnMut(&Path, &mut Entry<R>) -> Result<()>) -> Result<Report> {
    let mut archive = tar::Archive::new(GzDecoder::new(input));
    let mut report = None;
    let mut needed = vec![DATABASE, VAULT_KEY];
    for (place, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let path = entry.path().map_err(damaged)?.into_owned();
        let is_plain =
            matches!(entry.header().entry_type(), EntryType::Regular | EntryType::GNUSparse | EntryType::Directory);
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)))
            && PARTS.iter().any(|part| path.starts_with(part));
        match (place, path.to_str()) {
            (0, Some(HEADING)) => match json(&mut entry)? {
                Heading { format: ..=FORMAT, .. } => {}
                Heading { version, .. } => return Err(Error::Newer(one_line(&version, 40))),
            },
            (1.., Some(REPORT)) => report = Some(json(&mut entry)?),
            (1.., name) if is_plain && is_inside => {
                needed.retain(|part| Some(*part) != name);
                take(&path, &mut entry)?;
            }
            _ => return Err(Error::Foreign(one_line(&path.to_string_lossy(), 200))),
        }
    }
    // The checks of gzip and of age come at their ends.
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink()).and_then(|_| io::copy(rest.get_mut(), &mut io::sink())).map_err(damaged)?;
    report.filter(|_| needed.is_empty()).ok_or_else(|| Error::Damaged("a part of it is missing".to_owned()))
}

pub fn verify(input: impl Read) -> Result<Report> {
    read(input, |_, _| Ok(()))
}

fn json<T: DeserializeOwned>(entry: impl Read) -> Result<T> {
    serde_json::from_reader(entry.take(64 << 20)).map_err(|error| Error::Damaged(error.to_string()))
}

pub(super) fn damaged(error: io::Error) -> Error {
    match Error::from(error) {
        Error::Io(error) => Error::Damaged(base::sys::root_cause(&error)),
        other => other,
    }
}
