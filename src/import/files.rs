//! The files that go into an agent's workspace, as a tar file that its machine unpacks.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use base::amounts::count;
use tar::{EntryType, Header};
use upload::file_name;

use super::homes::INSTALLED;
use super::keys::keys_in;
use super::plan::MachineFiles;
use super::source::Source;

pub const KEY_FILE: &str = "such a file holds keys, and an agent holds none. Give them to it under Secrets";

pub fn is_for_keys(path: &str) -> bool {
    let name = file_name(path);
    let is_an_example = [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    let is_named_for_keys = ["secrets", "credentials", "client_secret"].iter().any(|start| stem.starts_with(start))
        || stem.ends_with("token")
        || stem == "mcporter";
    ["env", "key", "pem", "p12", "netrc", "npmrc", "pypirc", "git-credentials"].contains(&ending)
        || name.starts_with(".env.") && !is_an_example
        || is_named_for_keys && ["", "json", "toml", "txt", "yaml", "yml"].contains(&ending)
        || ["id_rsa", "id_ecdsa", "id_ed25519"].contains(&name)
}

/// The workspace's own history, and installed packages.
fn stays_behind(path: &str) -> bool {
    path.starts_with(".git/") || path.split('/').any(|part| INSTALLED.contains(&part))
}

/// It leads out of the folder, or no file system can have it.
fn is_unusable(path: &str) -> bool {
    path.len() > 4000 || path.split('/').any(|part| part == ".." || part.len() > 255 || part.contains('\0'))
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}

/// Packs what has not been used of some folders, each with the place that it is to have within `/workspace`.
pub fn pack_files(source: &mut Source, folders: &[(&str, &str)]) -> io::Result<Option<MachineFiles>> {
    let (path, copy) = (source.scratch_file(), source.scratch_file());
    let mut tar = tar::Builder::new(BufWriter::new(File::create(&path)?));
    let (mut files, mut bytes) = (0, 0);
    for (folder, destination) in folders {
        let mut empty_folders = source.empty_folders_in(folder);
        for (inner, file) in source.files_in(folder) {
            let place = format!("{folder}{inner}");
            if source.is_used(&place) || stays_behind(&inner) {
                continue;
            }
            source.mark_used(&place);
            let has_a_token_in_a_remote =
                inner.ends_with(".git/config") && source.text(&place).is_some_and(|text| !keys_in(&text).is_empty());
            if is_for_keys(&inner) || has_a_token_in_a_remote {
                source.remarks.leave_out(&place, KEY_FILE);
                continue;
            }
            if is_unusable(&inner) {
                source.remarks.lose(&place, "a file in a workspace can't have that path");
                continue;
            }
            // A browser sends no empty folder, and without these two git sees no repository.
            if let Some(project) = inner.strip_suffix("/.git/HEAD") {
                empty_folders.extend([format!("{project}/.git/objects/"), format!("{project}/.git/refs/")]);
            }
            let name = format!("workspace/{destination}{inner}");
            if file.is_link {
                let mut header = header(EntryType::Symlink, 0o777);
                let added = source.link_target(file).map(|target| tar.append_link(&mut header, &name, target));
                if !matches!(added, Some(Ok(()))) {
                    source.remarks.lose(&place, "it is a link that can't be read");
                    continue;
                }
            } else if source.save(&place, &copy)?.is_some() {
                let content = File::open(&copy)?;
                let mut header = header(EntryType::Regular, if file.is_executable { 0o755 } else { 0o644 });
                header.set_size(content.metadata()?.len());
                tar.append_data(&mut header, &name, content)?;
            } else {
                continue;
            }
            files += 1;
            bytes += file.size;
        }
        for inner in empty_folders.iter().filter(|inner| !stays_behind(inner) && !is_unusable(inner)) {
            let name = format!("workspace/{destination}{inner}");
            tar.append_data(&mut header(EntryType::Directory, 0o755), name, io::empty())?;
        }
    }
    tar.into_inner()?.flush()?;
    let words = format!("{} for its workspace, of {}", count(files, "file"), base::amounts::size(bytes));
    Ok((files > 0).then_some(MachineFiles { tar: path, is_gzipped: false, words }))
}
