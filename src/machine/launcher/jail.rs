//! Starts Firecracker under its jailer, and waits for it. The server then configures the VM through the API socket.
//!
//! The jail is in memory, with the machine's files bind-mounted into it. So it needs no hard links, works wherever the
//! data folder is, and leaves nothing to clean up.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use base::sys::{Doing, find_program};
use nix::fcntl::OFlag;
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};

use super::files::{MachineFiles, lend};
use super::{Launch, Setup, mounts};
use crate::folder;
use crate::recipe::{self, GUEST_BINARY};

/// Where Firecracker sees things.
pub mod paths {
    pub const KERNEL: &str = "/vmlinux";
    pub const INITRAMFS: &str = "/initramfs";
    pub const IMAGE: &str = "/image";
    pub const SYSTEM_DISK: &str = "/system";
    pub const DATA_DISK: &str = "/data";
    pub const NOTES_DISK: &str = "/notes";
    pub const CHANNEL: &str = "/channel";
}

pub fn run(setup: &Setup, launch: &Launch, id: u32) -> io::Result<()> {
    let (firecracker, jailer) = (program("firecracker")?, program("jailer")?);
    let files = MachineFiles::open(setup, launch)?;
    if !launch.is_restoring {
        files.machine.file(folder::WRITTEN_BY_VM, OFlag::O_CREAT | OFlag::O_WRONLY)?;
        files.machine.0.sync_all()?;
    }
    let from_image = |name| files.image.file(name, OFlag::O_RDONLY);
    let (kernel, image, modules) =
        (from_image(recipe::KERNEL)?, from_image(recipe::ROOT)?, from_image(recipe::MODULES)?);

    mounts::enter_stage()?;
    // The jailer's own scheme: BASE/NAME OF THE PROGRAM/ID/root.
    let root = Path::new(firecracker.file_name().unwrap_or_default()).join(launch.machine.as_str()).join("root");
    fs::create_dir_all(&root)?;
    let inside = |path: &str| root.join(path.trim_start_matches('/'));
    if !launch.is_restoring {
        write_initramfs(modules, &inside(paths::INITRAMFS))?;
        mounts::bind(&kernel, &inside(paths::KERNEL), MsFlags::MS_RDONLY)?;
    }
    mounts::bind(&image, &inside(paths::IMAGE), MsFlags::MS_RDONLY)?;
    for (name, volume) in &files.volumes {
        mounts::bind(volume, &inside(name), MsFlags::MS_RDONLY)?;
    }
    for (file, path, mode) in [
        (&files.system, paths::SYSTEM_DISK, 0o660),
        (&files.data, paths::DATA_DISK, 0o660),
        (&files.notes, paths::NOTES_DISK, 0o660),
        (&files.channel.0, paths::CHANNEL, 0o770),
    ] {
        lend(file, id, mode)?;
        mounts::bind(file, &inside(path), MsFlags::MS_NOEXEC)?;
    }

    // Even a VMM that has been broken into has no network.
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)?;
    // So that the server, which may not be root, can connect to the sockets that Firecracker makes.
    umask(Mode::empty());
    let id = id.to_string();
    let status = Command::new(jailer)
        .args(["--id", launch.machine.as_str(), "--uid", &id, "--gid", &id, "--chroot-base-dir", ingle_guest::STAGE])
        .arg("--exec-file")
        .arg(&firecracker)
        .args(["--", "--level", "error", "--api-sock", &format!("{}/{}", paths::CHANNEL, folder::API_SOCKET)])
        .env_clear()
        .stdout(io::stderr())
        .status()
        .doing("run the jailer")?;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("Firecracker ended with {status}"))) }
}

fn program(name: &str) -> io::Result<PathBuf> {
    find_program(name)
        .ok_or_else(|| io::Error::other(format!("`{name}` is not on PATH. install.sh installs it")))?
        .canonicalize()
}

/// The kernel unpacks archives that follow one another, so an image does not depend on the guest agent's version.
fn write_initramfs(mut modules: File, path: &Path) -> io::Result<()> {
    let mut archive = BufWriter::new(File::create(path)?);
    io::copy(&mut modules, &mut archive)?;
    let mut init = cpio::NewcBuilder::new("init").mode(0o100_755).write(archive, GUEST_BINARY.len() as u32);
    init.write_all(GUEST_BINARY)?;
    cpio::newc::trailer(init.finish()?)?.flush()
}
