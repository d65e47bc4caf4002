//! Mounts, loop devices and id mappings, for tasks. All of it vanishes with the task's mount namespace.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use base::sys::Doing;
use base::sys::socket::fd_path;
use nix::errno::Errno;
use nix::mount::MsFlags;

pub fn mount(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    kind: &str,
    flags: MsFlags,
    options: &str,
) -> io::Result<()> {
    let target = target.as_ref();
    nix::mount::mount(Some(source.as_ref()), target, Some(kind), flags, Some(options))
        .doing(format!("mount {kind} on {}", target.display()))
}

/// Hides [`ingle_guest::STAGE`] under an empty file system, and goes there. Open what is needed from the host first.
pub fn enter_stage() -> io::Result<()> {
    mount("tmpfs", ingle_guest::STAGE, "tmpfs", MsFlags::MS_NOSUID, "mode=755,size=256m")?;
    std::env::set_current_dir(ingle_guest::STAGE)
}

/// Makes an open file or folder appear at `target`.
pub fn bind(source: &File, target: &Path, flags: MsFlags) -> io::Result<()> {
    if source.metadata()?.is_dir() { fs::create_dir(target) } else { fs::write(target, "") }?;
    mount(fd_path(source), target, "none", MsFlags::MS_BIND, "")?;
    mount(
        "none",
        target,
        "none",
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | flags,
        "",
    )
}

/// Mounts the file system in `file` on the new folder `target`, with its ids shifted into those of `users`.
///
/// On disk the ids stay as a VM would write them, so one image serves every machine and both drivers.
pub fn mount_shifted(file: &File, kind: &str, flags: MsFlags, target: &str, users: &File) -> io::Result<()> {
    fs::create_dir(target)?;
    let kind_of_loop = if flags.contains(MsFlags::MS_RDONLY) { Loop::ReadOnly } else { Loop::Writable };
    let device = attach_loop(file, kind_of_loop, ".".as_ref()).doing("attach a loop device")?;
    // With `discard`, what is deleted becomes a hole in the file again.
    let options = if flags.contains(MsFlags::MS_RDONLY) {
        String::new()
    } else {
        format!("discard,{}", ingle_guest::DISK_OPTIONS)
    };
    mount(fd_path(&device), target, kind, flags | MsFlags::MS_NODEV | MsFlags::MS_NOATIME, &options)?;
    shift(&CString::new(target)?, users).doing(format!("map the ids of {target} (that takes Linux 6.2 or newer)"))
}

fn shift(target: &std::ffi::CStr, users: &File) -> io::Result<()> {
    const OPEN_TREE_CLONE: libc::c_int = 1;
    const MOVE_MOUNT_F_EMPTY_PATH: libc::c_int = 4;
    let (here, path, empty) = (libc::AT_FDCWD, target.as_ptr(), c"".as_ptr());
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: users.as_raw_fd() as u64,
    };
    // SAFETY: every pointer is to a live C string, or to `attributes` with its size. `open_tree` returns a new descriptor.
    unsafe {
        let copy = Errno::result(libc::syscall(libc::SYS_open_tree, here, path, OPEN_TREE_CLONE | libc::O_CLOEXEC))?;
        let copy = OwnedFd::from_raw_fd(copy as i32);
        let (copy, size) = (copy.as_raw_fd(), size_of_val(&attributes));
        Errno::result(libc::syscall(libc::SYS_mount_setattr, copy, empty, libc::AT_EMPTY_PATH, &attributes, size))?;
        Errno::result(libc::syscall(libc::SYS_move_mount, copy, empty, here, path, MOVE_MOUNT_F_EMPTY_PATH))?;
    }
    Ok(())
}

/// `struct loop_config` of `linux/loop.h`.
#[repr(C)]
struct LoopConfig {
    fd: u32,
    block_size: u32,
    before_flags: [u8; 52],
    flags: u32,
    after_flags: [u8; 240],
}

#[derive(Clone, Copy)]
pub enum Loop {
    ReadOnly,
    /// Writes bypass the host's cache. A cached write that fails later, on a full disk, is reported only to the next
    /// flush. ext4 ignores that, and would drop the journal's copy of what was lost.
    Writable,
}

/// The device detaches itself when it is neither open nor mounted. Its node is in the folder `scratch` for a moment.
pub fn attach_loop(file: &File, kind: Loop, scratch: &Path) -> io::Result<File> {
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
    const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
    const READ_ONLY: u32 = 1;
    const AUTOCLEAR: u32 = 4;
    const DIRECT_IO: u32 = 16;

    let control = File::options().read(true).write(true).open("/dev/loop-control")?;
    let (flags, block_size) = match kind {
        Loop::ReadOnly => (AUTOCLEAR | READ_ONLY, 0),
        Loop::Writable => (AUTOCLEAR | DIRECT_IO, 4096),
    };
    let config =
        LoopConfig { fd: file.as_raw_fd() as u32, block_size, before_flags: [0; 52], flags, after_flags: [0; 240] };
    loop {
        // SAFETY: this ioctl takes no argument.
        let number = Errno::result(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) })?;
        let device = open_loop(number, &scratch.join("loop"))?;
        // SAFETY: `config` has the layout that this ioctl reads, and outlives it.
        match Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &config) }) {
            // Another machine took it first.
            Err(Errno::EBUSY) => {}
            outcome => return outcome.map(|_| device).map_err(Into::into),
        }
    }
}

/// Opens a loop device through a node of our own, because a container's `/dev` does not gain new ones.
fn open_loop(number: i32, node: &Path) -> io::Result<File> {
    use nix::sys::stat::{Mode, SFlag, makedev, mknod};
    let numbers = fs::read_to_string(format!("/sys/block/loop{number}/dev"))?;
    let (major, minor) = (numbers.trim().split_once(':'))
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()))
        .ok_or(io::ErrorKind::InvalidData)?;
    mknod(node, SFlag::S_IFBLK, Mode::S_IRWXU, makedev(major, minor))?;
    let device = File::options().read(true).write(true).open(node);
    fs::remove_file(node).and(device)
}
