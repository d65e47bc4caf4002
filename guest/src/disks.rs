//! The two writable disks, held open so that they can be synced after they have gone out of sight.

use std::fs::File;
use std::io;
use std::sync::Arc;

#[derive(Clone)]
pub struct Disks([Arc<File>; 2]);

impl Disks {
    pub fn open(system: &str, data: &str) -> io::Result<Self> {
        Ok(Self([Arc::new(File::open(system)?), Arc::new(File::open(data)?)]))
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
