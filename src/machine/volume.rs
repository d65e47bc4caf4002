//! A machine's own read-only volume, `/skills`. Its files are rows, and the volume is made from them when it is out of date.
//!
//! That happens only while the machine is down, and costs it its snapshot, which has the old volume mounted. A machine
//! that is up is sent a copy of the files instead, which it mounts over the volume.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base::ids::{MachineId, random_text};
use base::sys::{Doing, blocking, durable, find_program};
use bytes::Bytes;
use ingle_guest::protocol::{JobId, JobSpec};
use rusqlite::{Connection, Row, params};
use store::Sql;

use super::folder::{Folder, SKILLS_VOLUME};
use super::task::Request;
use super::{Guest, Machines, snapshot};

const EDITION: &str = "skills.edition";
const DRAFT: &str = "skills.draft";

/// Unpacks a tar file into the new folder `$0`.
const UNPACK: &str = r#"mkdir -m 755 "$0" && tar --extract --touch --directory "$0" || { rm -rf "$0"; exit 1; }"#;

#[derive(Debug, Clone, PartialEq)]
pub struct VolumeFile {
    /// Relative, with no `..` in it.
    pub path: String,
    pub is_executable: bool,
    pub content: Vec<u8>,
}

impl VolumeFile {
    pub fn parse(row: &Row) -> rusqlite::Result<Self> {
        let (path, is_executable, content) = row.try_into()?;
        Ok(Self { path, is_executable, content })
    }
}

/// Replaces one top-level folder. [`Machines::volume_changed`] is to be called once that has been committed.
pub fn set_folder(db: &Connection, machine: &MachineId, folder: &str, files: &[VolumeFile]) -> rusqlite::Result<()> {
    db.run("DELETE FROM volume_files WHERE machine_id = ? AND folder = ?", params![machine, folder])?;
    for VolumeFile { path, is_executable, content } in files {
        db.run(
            "INSERT INTO volume_files (machine_id, folder, path, is_executable, content) VALUES (?, ?, ?, ?, ?)",
            params![machine, folder, path, is_executable, content],
        )?;
    }
    db.run("UPDATE machines SET volume_edition = volume_edition + 1 WHERE id = ?", [machine]).map(drop)
}

pub fn folder(db: &Connection, machine: &MachineId, folder: &str) -> rusqlite::Result<Vec<VolumeFile>> {
    let sql = "SELECT path, is_executable, content FROM volume_files WHERE machine_id = ? AND folder = ?";
    db.all(sql, params![machine, folder], VolumeFile::parse)
}

/// In the transaction that adds the machine `to`.
pub fn copy(db: &Connection, from: &MachineId, to: &MachineId) -> rusqlite::Result<()> {
    let sql = "INSERT INTO volume_files (machine_id, folder, path, is_executable, content)
        SELECT ?, folder, path, is_executable, content FROM volume_files WHERE machine_id = ?";
    if db.run(sql, [to, from])? > 0 {
        db.run("UPDATE machines SET volume_edition = volume_edition + 1 WHERE id = ?", [to])?;
    }
    Ok(())
}

impl Machines {
    /// A machine that is up has the new files before it is next handed out.
    pub fn volume_changed(&self, id: &MachineId) {
        self.send(id, Request::VolumeChanged);
    }

    async fn volume_files(&self, id: &MachineId) -> io::Result<Vec<VolumeFile>> {
        let machine = id.clone();
        let sql = "SELECT folder || '/' || path, is_executable, content FROM volume_files WHERE machine_id = ?";
        self.0.store.read(move |db| db.all(sql, [machine], VolumeFile::parse)).await.map_err(io::Error::other)
    }

    /// Gives a running machine the files that its volume will have at the next boot.
    pub(super) async fn send_volume(&self, id: &MachineId, guest: &Guest) -> io::Result<()> {
        let files = self.volume_files(id).await?;
        let archive = Bytes::from(blocking(move || pack(&files)).await?);
        let job = JobId::try_from(format!("skills-{}", random_text::<16>())).map_err(io::Error::other)?;
        // The next boot empties /tmp. Until then earlier copies stay, for programs that run from them.
        let copy = format!("/tmp/.{job}");
        let spec = JobSpec {
            argv: ["sh", "-c", UNPACK, &copy].map(str::to_owned).into(),
            cwd: Some("/".to_owned()),
            stdin: true,
            merge_output: true,
            timeout_ms: Some(guest.patience().as_millis() as u64),
            ..JobSpec::default()
        };
        let run = async {
            guest.start(&job, spec).await?;
            // A job that ends early says why.
            let _ = guest.feed(&job, futures_util::stream::iter([Ok::<_, Infallible>(archive)])).await;
            guest.outcome(&job).await
        };
        match tokio::time::timeout(guest.patience(), run).await?.map_err(io::Error::other)? {
            (0, _) => guest.mount_over(&copy, "/skills").await.map_err(io::Error::other),
            (_, output) => Err(io::Error::other(output)),
        }
    }

    /// Only while the machine is down.
    pub(super) async fn update_volume(&self, id: &MachineId, edition: u32) -> io::Result<()> {
        let folder = self.folder(id);
        if edition == 0 || fs::read_to_string(folder.file(EDITION)).is_ok_and(|built| built == edition.to_string()) {
            return Ok(());
        }
        let files = self.volume_files(id).await?;
        blocking(move || {
            durable::create_private_folder(&folder.file(DRAFT))?;
            snapshot::discard(&folder)?;
            if files.is_empty() { durable::remove(&folder.file(SKILLS_VOLUME)) } else { build(&folder, &files) }?;
            durable::remove(&folder.file(DRAFT))?;
            durable::write(&folder.file(EDITION), edition.to_string().as_bytes(), 0o600)
        })
        .await
        .doing("make its volume of skills")
    }
}

fn pack(files: &[VolumeFile]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.content.len() as u64);
        header.set_mode(if file.is_executable { 0o755 } else { 0o644 });
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, &file.path, &file.content[..])?;
    }
    archive.into_inner()
}

fn build(folder: &Folder, files: &[VolumeFile]) -> io::Result<()> {
    let (tree, volume) = (folder.file(DRAFT).join("tree"), folder.file(DRAFT).join("volume"));
    durable::remove(&tree)?;
    for file in files {
        let path = tree.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(&tree))?;
        fs::write(&path, &file.content)?;
        fs::set_permissions(&path, Permissions::from_mode(if file.is_executable { 0o755 } else { 0o644 }))?;
        for above in path.ancestors().skip(1).take_while(|above| above.starts_with(&tree)) {
            fs::set_permissions(above, Permissions::from_mode(0o755))?;
        }
    }
    let program = find_program("mksquashfs").ok_or_else(|| io::Error::other("mksquashfs is not installed"))?;
    let options = ["-comp", "zstd", "-Xcompression-level", "1", "-all-root", "-no-xattrs", "-noappend", "-mem", "64M"];
    let made = Command::new(program).env_clear().args([&tree, &volume]).args(options).output()?;
    if !made.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim().to_owned()));
    }
    // The VMM reads it as another user. The folder keeps everyone else out.
    fs::set_permissions(&volume, Permissions::from_mode(0o644))?;
    durable::publish(&volume, &folder.file(SKILLS_VOLUME))
}
