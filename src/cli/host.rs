//! What the commands that work on the host itself share: the data folder, and starting the launcher.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
pub use backup::archive::{DATABASE, SETTINGS};
use base::sys::durable;
use http::tls::Source;
use machine::launcher::pool::{self, PoolError};
use machine::launcher::{Setup, SpawnedLauncher};
use nix::sys::stat::{Mode, umask};

use super::settings::Settings;

pub const SOCKET: &str = "ingle.sock";
pub const LOCK: &str = "ingle.lock";
const MACHINES: &str = "machines";

pub fn require_root(command: &str) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "`ingle {command}` needs root, to build images and start machines. Run it with sudo"
    );
    Ok(())
}

/// Makes the data folder if need be, and takes its lock, which lasts as long as the file that is returned.
pub fn lock_data(data: &Path) -> Result<File> {
    let open = || {
        durable::create_private_folder(data)?;
        // Taking over a folder such as /tmp or a home would lock everyone else out of it.
        let is_ours = |name: &str| ["ingle.", "images", "lost+found"].iter().any(|start| name.starts_with(start));
        let names: Vec<_> =
            fs::read_dir(data)?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let is_shared = fs::metadata(data)?.permissions().mode() & 0o077 != 0;
        ensure!(
            !is_shared || names.is_empty() || names.iter().any(|name| is_ours(name)),
            "other things are in it. Give Ingle a folder of its own"
        );
        anyhow::Ok(
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .custom_flags(libc::O_NOFOLLOW)
                .open(data.join(LOCK))?,
        )
    };
    let lock = open().with_context(|| format!("can't use {} as the data folder", data.display()))?;
    // A program that a killed server was just starting has a copy of its lock for a moment.
    let deadline = Instant::now() + Duration::from_secs(2);
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    match lock.try_lock() {
        Ok(()) => backup::restore::finish(data).context("can't finish the restore that was cut off").map(|()| lock),
        Err(TryLockError::WouldBlock) => bail!(
            "another `ingle serve` is running on {}. Stop it, or choose another folder with --data",
            data.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).context("can't lock the data folder"),
    }
}

/// It is made if need be.
pub fn images_folder(settings: &Settings) -> Result<PathBuf> {
    // An unprivileged server has to read it, and only the launcher may write it.
    let mask = umask(Mode::from_bits_truncate(0o022));
    let images = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(&settings.images)
        .and_then(|()| settings.images.canonicalize());
    umask(mask);
    images.with_context(|| format!("can't use {} as the images folder", settings.images.display()))
}

/// Returns the folder for machines' disks. The process must have one thread, and hold the data folder's lock.
pub fn mount_pool(data: &Path) -> Result<PathBuf> {
    match pool::mount(data) {
        Err(PoolError::CannotMake(why)) => {
            tracing::error!(
                "no turn can be undone, and a checkpoint is a whole copy, because disks can't be cloned: {why}"
            );
            Ok(data.join(MACHINES))
        }
        outcome => Ok(outcome?),
    }
}

/// Without `disks`, a machine's disks are in its own folder.
pub fn start_launcher(data: &Path, disks: Option<PathBuf>, settings: &Settings) -> Result<(Setup, SpawnedLauncher)> {
    let images = images_folder(settings)?;
    let certificate_files = match &settings.certificate_source()? {
        Some(Source::Files { certificate, key }) => vec![certificate.clone(), key.clone()],
        _ => Vec::new(),
    };
    let setup = Setup {
        certificate_files,
        machines: data.join(MACHINES),
        disks: disks.unwrap_or_else(|| data.join(MACHINES)),
        images,
        image_options: settings.image_options(),
        debian: gateway::debian_archives(),
    };
    let launcher = SpawnedLauncher::spawn(&setup)?;
    Ok((setup, launcher))
}
