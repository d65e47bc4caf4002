//! The two writable disks, held open so that they can be synced after they have gone out of sight.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub struct Disks([Arc<File>; 2]);

impl Disks {
    pub fn open(system: &str, data: &str) -> io::Result<Self> {
        Ok(Self([Arc::new(File::open(system)?), Arc::new(File::open(data)?)]))
    }

    /// The top of the data disk, which nothing else in the machine can name.
    pub fn data(&self) -> std::path::PathBuf {
        format!("/proc/self/fd/{}", self.0[1].as_raw_fd()).into()
    }

    pub async fn sync_data(&self) -> io::Result<()> {
        let disk = self.0[1].clone();
        Ok(tokio::task::spawn_blocking(move || nix::unistd::syncfs(&*disk)).await??)
    }

    /// Not `sync(2)`: in namespaces that would wait for every disk of the host.
    pub async fn sync(&self) -> io::Result<()> {
        let both = self.0.clone().map(|disk| tokio::task::spawn_blocking(move || nix::unistd::syncfs(&*disk)));
        for one in both {
            one.await??;
        }
        Ok(())
    }
}

/// Makes a VM's mounted file system fill its device. The host only lengthens the file: it never parses what a VM wrote.
pub fn grow(device: &str, mounted_at: &str) -> io::Result<()> {
    const BLOCK: u64 = 4096;
    const BLOCK_COUNT_AT: u64 = 1024 + 4;
    const EXT4_IOC_RESIZE_FS: libc::Ioctl = 0x4008_6610;

    let (mut device, mut count) = (File::open(device)?, [0; 4]);
    device.read_exact_at(&mut count, BLOCK_COUNT_AT)?;
    let room = device.seek(io::SeekFrom::End(0))? / BLOCK;
    if room > u32::from_le_bytes(count).into() {
        let root = File::open(mounted_at)?;
        // SAFETY: this ioctl reads one `u64`, which outlives it.
        nix::errno::Errno::result(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_RESIZE_FS, &room) })?;
    }
    Ok(())
}
