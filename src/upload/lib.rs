//! Reading the files in an upload. Notes and skills both arrive this way, and a folder arrives as a zip file.
//!
//! Names are made the same whichever system packed them. A file that can't be read costs only itself.

pub mod folder;
#[cfg(test)]
#[path = "../../tests/support/zip.rs"]
mod test_zip;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Cursor, Read, Seek, Write};
use std::path::Path;

use base::amounts::count;
use base::ids::Invalid;
use base::text::decode;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use zip::ZipArchive;
use zip::result::ZipError;

/// How many zip files can be around a file, counting the upload itself.
const MOST_LEVELS: u8 = 3;
const MOST_INNER_ZIPS: usize = 100;
const MOST_ENTRIES: usize = 500_000;

/// Each of these follows a file's path.
pub const NOT_UTF8: &str = "is not valid UTF-8. Its bytes are kept as they are, but some of its characters show as \u{fffd}. \
    Save it as UTF-8, and bring it in again.";
pub const LEGACY_NAME: &str = "had a name in an old Windows code page, which was read as Western European. \
    If that looks wrong, unpack the zip file where it was made, and bring in the folder.";

/// Something that was left out, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Refused {
    pub path: String,
    pub reason: String,
}

impl Refused {
    /// Of a very long path it keeps the end, which has the file's name.
    pub fn new(path: &str, reason: impl ToString) -> Self {
        let excess = path.chars().count().saturating_sub(200);
        let end: String = path.chars().skip(excess).map(|c| if c.is_control() { '?' } else { c }).collect();
        Self { path: if excess > 0 { format!("…{end}") } else { end }, reason: reason.to_string() }
    }

    pub fn words(&self) -> String {
        format!("{} was left out: {}.", self.path, self.reason)
    }
}

/// The error for an upload of which nothing could be used: `headline`, and then the first of the reasons.
pub fn nothing_usable(headline: &str, refused: &[Refused]) -> Invalid {
    const MOST_LISTED: usize = 50;
    if refused.is_empty() {
        return Invalid(headline.to_owned());
    }
    let mut lines = vec![format!("{headline}.")];
    lines.extend(refused.iter().take(MOST_LISTED).map(Refused::words));
    if refused.len() > MOST_LISTED {
        lines.push(format!("So were the other {}.", refused.len() - MOST_LISTED));
    }
    Invalid(lines.join("\n"))
}

/// Why an upload that brought something in is not a success all the same. `None` if it is one.
pub fn shortfall(left_out: usize, not_utf8: usize) -> Option<String> {
    let mut faults = Vec::new();
    if left_out > 0 {
        faults.push(format!("{} left out", count(left_out, "item")));
    }
    if not_utf8 > 0 {
        faults.push(format!("{} not in UTF-8", count(not_utf8, "file")));
    }
    (!faults.is_empty()).then(|| faults.join(", and "))
}

/// From a file's first bytes. A note can begin with "PK" too.
pub fn is_zip(start: &[u8]) -> bool {
    matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..])
}

/// In lower case, and empty if the name has none.
pub fn extension(path: &str) -> String {
    file_name(path).rsplit_once('.').unwrap_or_default().1.to_ascii_lowercase()
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// With `/` between its parts, and each accent joined to its letter, which macOS keeps apart.
pub fn usual_path(name: &str) -> String {
    let parts: Vec<_> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    parts.join("/").nfc().collect()
}

/// What macOS and Windows put in folders and zip files unasked. It has nothing of the user's.
fn is_system_file(name: &str) -> bool {
    name.starts_with("._") || matches!(name, "__MACOSX" | ".DS_Store" | "Icon\r" | "Thumbs.db" | "desktop.ini")
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// A file in an [`Archive`], which has not been read yet.
#[derive(Debug, Clone, Copy)]
pub struct Packed {
    /// As the zip file claims it.
    pub size: u64,
    /// The content of a link is the path that it leads to.
    pub is_link: bool,
    pub is_executable: bool,
    /// Its name is not UTF-8. Zip files don't say which code page they use, and their standard says 437.
    pub has_legacy_name: bool,
    zip: usize,
    index: usize,
    level: u8,
    checksum: u32,
}

impl Packed {
    pub fn is_in_inner_zip(&self) -> bool {
        self.level > 1
    }
}

#[derive(Debug)]
pub enum ReadError {
    /// The file is larger than the caller allows.
    TooLarge,
    /// Why this one file can't be read.
    Unreadable(String),
    /// The upload as a whole is past its limit, so the caller must stop.
    PastLimit(Invalid),
}

/// A zip file, with the zip files inside it that have been opened.
pub struct Archive<'a> {
    /// By path. A path can still have `..` or a control character in it.
    pub files: BTreeMap<String, Packed>,
    /// Those that have an entry of their own, as an empty one must. Each ends with a slash.
    pub folders: BTreeSet<String>,
    pub refused: Vec<Refused>,
    zips: Vec<ZipArchive<Box<dyn Source + 'a>>>,
    most_bytes: u64,
    unpacked_bytes: u64,
}

impl<'a> Archive<'a> {
    /// Its files can unpack to `most_bytes` in all, and so can the zip files inside it.
    pub fn open(source: impl Read + Seek + 'a, most_bytes: u64) -> Result<Self, Invalid> {
        let zip = ZipArchive::new(Box::new(source) as Box<dyn Source>).map_err(|error| {
            Invalid(format!("the zip file can't be read ({error}). If it was cut short, download or make it again"))
        })?;
        let mut archive = Self {
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            refused: Vec::new(),
            zips: Vec::new(),
            most_bytes,
            unpacked_bytes: 0,
        };
        archive.add(zip, "", 1)?;
        Ok(archive)
    }

    /// Replaces each zip file that `is_wanted` with the files in it. They wait in `scratch`, or else in memory.
    pub fn open_inner_zips(
        &mut self,
        scratch: Option<&Path>,
        is_wanted: impl Fn(&Self, &str) -> bool,
    ) -> Result<(), Invalid> {
        loop {
            let wanted = self.files.iter().filter(|(path, file)| !file.is_link && is_wanted(self, path));
            let wanted: Vec<_> = wanted.map(|(path, file)| (path.clone(), *file)).collect();
            if wanted.is_empty() {
                // What is in them is counted afresh, as it is read.
                self.unpacked_bytes = 0;
                return Ok(());
            }
            let is_alone = self.files.len() == 1;
            for (path, file) in wanted {
                self.files.remove(&path);
                match self.open_inner(file, scratch) {
                    Ok(zip) => self.add(zip, folder_for(&path, is_alone), file.level + 1)?,
                    Err(ReadError::PastLimit(error)) => return Err(error),
                    Err(ReadError::TooLarge) => return Err(self.past_limit()),
                    Err(ReadError::Unreadable(why)) => self.refused.push(Refused::new(&path, why)),
                }
            }
        }
    }

    pub fn read(&mut self, file: Packed, largest: u64) -> Result<Vec<u8>, ReadError> {
        let mut content = Vec::new();
        self.unpack(file, largest, &mut content)?;
        Ok(content)
    }

    /// The files in a folder and below it, by their whole paths. `folder` is empty, or ends with `/`.
    pub fn files_under<'s>(&'s self, folder: &'s str) -> impl Iterator<Item = (&'s String, &'s Packed)> {
        self.files.range(folder.to_owned()..).take_while(move |(path, _)| path.starts_with(folder))
    }

    /// The path that the link at `path` leads to, if that is within the archive. There may be nothing there.
    pub fn link_target(&mut self, path: &str, link: Packed) -> Option<String> {
        let content = self.read(link, 4096).ok()?;
        let target = decode(&content, None).text;
        if target.starts_with('/') { None } else { relative_to(path, &usual_path(&target)) }
    }

    fn open_inner(
        &mut self,
        file: Packed,
        scratch: Option<&Path>,
    ) -> Result<ZipArchive<Box<dyn Source + 'a>>, ReadError> {
        if file.level >= MOST_LEVELS || self.zips.len() > MOST_INNER_ZIPS {
            let why = "an upload can have 100 zip files in it, 3 levels deep. Give this one by itself";
            return Err(ReadError::Unreadable(why.to_owned()));
        }
        let source: Box<dyn Source> = match scratch {
            Some(folder) => {
                let mut copy = tempfile::tempfile_in(folder).map_err(unreadable)?;
                self.unpack(file, self.most_bytes, &mut copy)?;
                Box::new(BufReader::new(copy))
            }
            None => Box::new(Cursor::new(self.read(file, self.most_bytes)?)),
        };
        ZipArchive::new(source).map_err(unreadable)
    }

    fn add(&mut self, zip: ZipArchive<Box<dyn Source + 'a>>, folder: &str, level: u8) -> Result<(), Invalid> {
        if self.zips.iter().map(ZipArchive::len).sum::<usize>() + zip.len() > MOST_ENTRIES {
            return Err(Invalid("an upload can have 500,000 files and folders".to_owned()));
        }
        if zip.has_duplicate_names() {
            let why = "the zip file has more than one file with the same name, and only one of them can be read";
            self.refused.push(Refused::new("A duplicate", why));
        }
        for index in 0..zip.len() {
            let damaged = |error| Invalid(format!("the zip file can't be read ({error})"));
            let entry = zip.by_index_data(index).map_err(damaged)?;
            let path = usual_path(&format!("{folder}/{}", entry.name().map_err(damaged)?));
            if path.split('/').any(is_system_file) {
                continue;
            }
            if entry.is_dir() {
                self.folders.insert(path + "/");
                continue;
            }
            let file = Packed {
                size: entry.size(),
                is_link: entry.is_symlink(),
                is_executable: entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0),
                has_legacy_name: str::from_utf8(entry.name_raw()).is_err(),
                zip: self.zips.len(),
                index,
                level,
                checksum: entry.crc32(),
            };
            match self.files.entry(without_export_folder(&path).to_owned()) {
                Entry::Vacant(place) => {
                    place.insert(file);
                }
                Entry::Occupied(other) if (other.get().size, other.get().checksum) == (file.size, file.checksum) => {}
                Entry::Occupied(_) => self.refused.push(Refused::new(&path, "another file has the same name")),
            }
        }
        self.zips.push(zip);
        Ok(())
    }

    pub fn unpack(&mut self, file: Packed, largest: u64, output: &mut impl Write) -> Result<(), ReadError> {
        if file.size > largest {
            return Err(ReadError::TooLarge);
        }
        if self.unpacked_bytes + file.size > self.most_bytes {
            return Err(ReadError::PastLimit(self.past_limit()));
        }
        self.unpacked_bytes += file.size;
        let entry = self.zips[file.zip].by_index(file.index).map_err(|error| match error {
            ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) => {
                ReadError::Unreadable("it has a password. Unpack the zip file, and give the folder".to_owned())
            }
            other => unreadable(other),
        })?;
        // One byte more, so that the checksum is checked, and a size that is a lie is found out.
        if io::copy(&mut entry.take(file.size + 1), output).map_err(unreadable)? > file.size {
            return Err(unreadable("it is larger than the zip file says"));
        }
        Ok(())
    }

    fn past_limit(&self) -> Invalid {
        Invalid(format!("it unpacks to over {} MiB. Give it in parts", self.most_bytes >> 20))
    }
}

fn unreadable(error: impl std::fmt::Display) -> ReadError {
    ReadError::Unreadable(format!("it can't be unpacked ({error})"))
}

/// The path that `target` names, seen from the file at `from`. `None` if it climbs out of the top folder.
pub fn relative_to(from: &str, target: &str) -> Option<String> {
    let mut parts: Vec<_> = from.split('/').collect();
    parts.pop();
    for part in target.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// Where the files of an inner zip file go: in a folder of its name. Notion splits one tree of pages over
/// `NAME-Part-1.zip`, `NAME-Part-2.zip` and so on, so those go side by side, as does a zip file that is alone.
fn folder_for(zip_path: &str, is_alone: bool) -> &str {
    let stem = zip_path.rsplit_once('.').map_or(zip_path, |(stem, _)| stem);
    let is_part = stem.rsplit_once("-Part-").is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    if is_part || is_alone { zip_path.rsplit_once('/').unwrap_or_default().0 } else { stem }
}

/// Notion puts an export in a folder `Export-UUID`, with a new id each time. Without it, a later export replaces the
/// pages of an earlier one.
fn without_export_folder(path: &str) -> &str {
    let Some((top, rest)) = path.split_once('/') else { return path };
    let name = top.split_once("-Part-").map_or(top, |(name, _)| name);
    let id = name.strip_prefix("Export-").or(name.strip_prefix("ExportBlock-")).unwrap_or_default();
    if id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-') { rest } else { path }
}

#[cfg(test)]
mod tests {
    use gix::bstr::ByteSlice;
    use zip::write::SimpleFileOptions;
    use zip::{CompressionMethod, ZipWriter};

    use super::test_zip::zip_of;
    use super::*;

    fn open(zip: Vec<u8>, most_bytes: u64) -> Result<Archive<'static>, Invalid> {
        let mut archive = Archive::open(Cursor::new(zip), most_bytes)?;
        archive.open_inner_zips(None, |_, path| extension(path) == "zip")?;
        Ok(archive)
    }

    #[test]
    fn names_are_the_same_from_windows_and_macos_and_a_damaged_file_costs_only_itself() {
        let zip = zip_of(&[
            ("Notes\\K?che.md", b"a"),
            ("./Notes/Cafe\u{301}.md", b"b"),
            ("Notes/Caf\u{e9}.md", b"c"),
            ("__MACOSX/Notes/._x.md", b""),
            ("Notes/._x.md", b""),
            ("Notes\\Thumbs.db", b""),
            ("Notes/torn.md", b"as it was"),
        ]);
        let mut archive = open(zip.replace("K?che", b"K\x81che").replace("as it was", "as it is!"), 100).unwrap();
        assert_eq!(archive.files.keys().collect::<Vec<_>>(), ["Notes/Café.md", "Notes/Küche.md", "Notes/torn.md"]);
        assert_eq!(archive.refused, [Refused::new("Notes/Café.md", "another file has the same name")]);
        assert!(archive.files["Notes/Küche.md"].has_legacy_name);
        assert!(matches!(archive.read(archive.files["Notes/torn.md"], 100), Err(ReadError::Unreadable(_))));
        assert_eq!(archive.read(archive.files["Notes/Café.md"], 100).unwrap(), b"b");
    }

    #[test]
    fn deflate64_is_unpacked() {
        // For a short text, a Deflate stream is also a Deflate64 stream. Only the method in the headers differs.
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file("a.md", SimpleFileOptions::default().compression_method(CompressionMethod::Deflated)).unwrap();
        zip.write_all(b"fern fern fern fern").unwrap();
        let mut zip = zip.finish().unwrap().into_inner();
        let directory = zip.find(b"PK\x01\x02").unwrap();
        zip[8] = 9;
        zip[directory + 10] = 9;
        let mut archive = open(zip, 100).unwrap();
        assert_eq!(archive.read(archive.files["a.md"], 100).unwrap(), b"fern fern fern fern");
    }

    #[test]
    fn zip_files_inside_are_opened_within_the_limits() {
        let part = |name: &str| zip_of(&[(&format!("Export-0a1b2c3d-0000-4000-8000-0123456789ab/{name}"), b"x")]);
        let deep = zip_of(&[("a.md", b""), ("3.zip", &zip_of(&[("b.md", b""), ("4.zip", &part("c.md"))]))]);
        let zip = zip_of(&[
            ("E-Part-1.zip", &part("One.md")),
            ("E-Part-2.zip", &part("One/Two.md")),
            ("old/2.zip", &deep),
            ("torn.zip", b"PK\x03\x04"),
        ]);
        let archive = open(zip.clone(), 1 << 20).unwrap();
        assert_eq!(archive.files.keys().collect::<Vec<_>>(), ["One.md", "One/Two.md", "old/2/3/b.md", "old/2/a.md"]);
        assert_eq!(archive.refused.iter().map(|one| &one.path).collect::<Vec<_>>(), ["torn.zip", "old/2/3/4.zip"]);
        assert!(open(zip, 500).is_err());
    }
}
