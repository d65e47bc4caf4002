//! git's smart HTTP protocol. `git upload-pack` serves a fetch. A push is taken here, because it must pass the same
//! checks as any note, and move the branch under the same lock.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::process::Stdio;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio_util::io::ReaderStream;

use super::import::Bans;
use super::repo::{BRANCH, ObjectId};
use super::{Error, Memory, Open, Result, git, invalid};

const FLUSH: &str = "0000";

#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub enum Service {
    #[serde(rename = "git-upload-pack")]
    Fetch,
    #[serde(rename = "git-receive-pack")]
    Push,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }
}

fn packet(line: &str) -> String {
    format!("{:04x}{line}\n", line.len() + 5)
}

/// `None` for a flush.
fn read_packet(request: &mut impl Read) -> Option<String> {
    let mut length = [0; 4];
    request.read_exact(&mut length).ok()?;
    let mut line = vec![0; usize::from_str_radix(str::from_utf8(&length).ok()?, 16).ok()?.checked_sub(4)?];
    request.read_exact(&mut line).ok()?;
    Some(String::from_utf8_lossy(&line).split(['\0', '\n']).next()?.to_owned())
}

impl Memory {
    pub async fn advertise(&self, service: Service) -> Result<String> {
        self.with(move |Open { repo, .. }| {
            let branches = match service {
                Service::Fetch => repo.git(&["upload-pack", "--stateless-rpc", "--advertise-refs", "."])?,
                Service::Push => packet(&format!("{} {BRANCH}\0report-status ofs-delta", repo.head()?.commit)) + FLUSH,
            };
            Ok(packet(&format!("# service={}", service.name())) + FLUSH + &branches)
        })
        .await
    }

    pub fn serve_fetch(&self, request: File) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        let mut git =
            tokio::process::Command::from(git::command(&self.repo_path(), &["upload-pack", "--stateless-rpc", "."])?);
        let mut git = git.stdin(request).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let output =
            ReaderStream::with_capacity(git.stdout.take().ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?, 64 << 10);
        // The stream owns the process, so that git is killed when the stream is dropped, and no sooner.
        Ok(output.inspect(move |_| _ = &git))
    }

    pub async fn take_push(&self, request: File) -> Result<String> {
        let bans = self.bans().await?;
        self.write(move |open| {
            let mut request = BufReader::new(request);
            let lines: Vec<_> = std::iter::from_fn(|| read_packet(&mut request)).take(1000).collect();
            let (mut report, mut pack) = (String::new(), Some(request));
            for line in &lines {
                let [old, new, name] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
                let outcome = match (pack.take_if(|_| name == BRANCH), new.parse()) {
                    (Some(pack), Ok(new)) => open.push(old, new, pack, &bans),
                    _ => Err(invalid("a memory has one branch, main")),
                };
                report += &packet(&match outcome {
                    Ok(()) => format!("ok {name}"),
                    Err(Error::Invalid(why)) => format!("ng {name} {why}"),
                    Err(error) => return Err(error),
                });
            }
            // git tries its credentials with an empty request before it sends a large one.
            Ok(if report.is_empty() { report } else { packet("unpack ok") + &report + FLUSH })
        })
        .await
    }
}

impl Open {
    fn push(&self, old: &str, new: ObjectId, pack: impl Read + Send, bans: &Bans) -> Result<()> {
        let head = self.repo.head()?.commit;
        if old.parse().ok() != Some(head) {
            return Err(invalid("the memory has changed meanwhile: git pull --rebase, and push again"));
        }
        let received = self.receive(pack, new, bans)?;
        if let Some(refused) = received.refused.first() {
            return Err(invalid(format!("{}: {}", refused.path, refused.reason)));
        }
        if let Some(path) = received.forgotten.first() {
            return Err(invalid(format!("{path} has words in it that have been forgotten")));
        }
        if let Some(path) = received.redacted.first() {
            return Err(invalid(format!("{path} has a secret from the vault in it")));
        }
        if received.tip != new {
            return Err(invalid("a commit has a secret from the vault in it, or words that have been forgotten"));
        }
        if received.scratch.merge_base(head, new) != Some(head) {
            return Err(invalid(
                "only a fast-forward is taken. To take something out of the history, use `ingle memory forget`",
            ));
        }
        self.adopt(&received)?;
        Ok(self.repo.set_head(new)?)
    }
}
