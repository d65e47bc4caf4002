//! Ingle's wake and cold boot beside a bare, jailed Firecracker's, in one run: `tests/lab bench`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use ingle_guest::frame::{self, Frame};
use ingle_guest::protocol::{GUEST_PORT, JobId, JobSpec, Reply, Request};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::support::{Server, images};
use crate::{first_output, footprint, report};

const BOOTS: usize = 5;
const CYCLES: usize = 20;
const JAILED_ID: &str = "123456";

/// Loads the same modules, mounts the same overlay, and runs the same command.
const TRIVIAL_INIT: &str = r#"#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mkdir /image /system /new
/busybox mount -t devtmpfs dev /dev
/busybox mount -t squashfs -o ro /dev/vda /image
/busybox mount -t ext4 -o noatime /dev/vdb /system
/busybox mount -t overlay -o lowerdir=/image,upperdir=/system/upper,workdir=/system/work,userxattr overlay /new
/busybox chroot /new /bin/bash -c 'echo first output'
/busybox sleep 1000
"#;

pub async fn run(server: &Server) {
    let ask = async |what: &str| server.post(&format!("/agents/ada/machine/{what}"), Value::Null).await;
    let image = images().join(ask("start").await["image"].as_str().unwrap());

    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..BOOTS {
        ask("stop").await;
        bare.push(Jail::new(server, &image).await.boot().await);
        ours.push(first_output(server).await);
    }
    compare("cold boot", ours, bare);

    let (mut bare, mut ours, mut before) = (Vec::new(), Vec::new(), None);
    for _ in 0..CYCLES {
        assert_eq!(ask("suspend").await["state"], "suspended");
        before.get_or_insert(footprint(server).await);
        bare.push(Jail::new(server, &image).await.restore().await);
        ours.push(first_output(server).await);
        assert_eq!(server.machine().await["last_start"]["kind"], "wake");
    }
    compare("wake", ours, bare);
    println!("the last wake: {}", server.machine().await["last_start"]["phases"]);
    ask("suspend").await;
    println!("before {CYCLES} cycles: {}\nafter them: {}", before.unwrap(), footprint(server).await);
}

fn compare(what: &str, ours: Vec<Duration>, bare: Vec<Duration>) {
    let (ours, bare) = (report(&format!("{what}, Ingle"), ours), report(&format!("{what}, bare"), bare));
    println!("{what}: {:.2} times the bare one", ours / bare);
}

/// A jail with copies of a machine's files, at the paths that its snapshot names.
struct Jail {
    base: tempfile::TempDir,
    root: PathBuf,
}

impl Jail {
    async fn new(server: &Server, image: &Path) -> Self {
        let base = tempfile::tempdir_in(server.scratch()).unwrap();
        let root = base.path().join("firecracker/bare/root");
        let script = format!(
            "mkdir -p {0}/channel && cd {0} && ln {1}/root.squashfs image && ln {1}/vmlinux {1}/modules.cpio . &&
            cp {3}/system.ext4 system && cp {3}/data.ext4 data && cp {2}/notes.ext4 notes &&
            cp {2}/skills.squashfs skills &&
            find {2} -name 'snapshot.*' -exec cp {{}} channel/ ';' &&
            chown -R {JAILED_ID} channel system data notes skills && sync",
            root.display(),
            image.display(),
            server.machine_folder().await.display(),
            server.disks_folder().await.display()
        );
        assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
        Self { base, root }
    }

    async fn launch(&self) -> (Child, impl AsyncFn(&str, Value)) {
        let firecracker = base::sys::find_program("firecracker").unwrap();
        let mut jailer = Command::new("jailer");
        jailer.args(["--id", "bare", "--uid", JAILED_ID, "--gid", JAILED_ID, "--exec-file"]).arg(firecracker);
        jailer.arg("--chroot-base-dir").arg(self.base.path()).args(["--", "--level", "error", "--api-sock", "/api"]);
        let vmm = jailer.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        while base::sys::socket::connect(&self.root.join("api")).await.is_err() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let socket = base::sys::socket::pin(&self.root.join("api")).unwrap();
        let client = reqwest::Client::builder().unix_socket(base::sys::socket::fd_path(&socket)).tls_certs_only([]);
        let client = client.build().unwrap();
        let put = async move |path: &str, body: Value| {
            let _held = &socket;
            let response = client.put(format!("http://localhost{path}")).json(&body).send().await.unwrap();
            assert!(response.status().is_success(), "{path}: {:?}", response.text().await);
        };
        (vmm, put)
    }

    async fn boot(self) -> Duration {
        let mut archive = fs::read(self.root.join("modules.cpio")).unwrap();
        for (name, content) in [("busybox", fs::read("/usr/bin/busybox").unwrap()), ("init", TRIVIAL_INIT.into())] {
            let mut entry = cpio::NewcBuilder::new(name).mode(0o100_755).write(archive, content.len() as u32);
            entry.write_all(&content).unwrap();
            archive = entry.finish().unwrap();
        }
        fs::write(self.root.join("initramfs"), cpio::newc::trailer(archive).unwrap()).unwrap();

        let start = Instant::now();
        let (mut vmm, put) = self.launch().await;
        let arguments = "console=ttyS0 quiet reboot=k panic=1 i8042.noaux i8042.nomux i8042.dumbkbd";
        put("/machine-config", json!({"vcpu_count": 1, "mem_size_mib": 256})).await;
        put(
            "/boot-source",
            json!({"kernel_image_path": "/vmlinux", "initrd_path": "/initramfs", "boot_args": arguments}),
        )
        .await;
        for name in ["image", "system"] {
            let drive = json!({"drive_id": name, "path_on_host": name, "is_root_device": false, "is_read_only": name == "image"});
            put(&format!("/drives/{name}"), drive).await;
        }
        put("/actions", json!({"action_type": "InstanceStart"})).await;
        let mut console = BufReader::new(vmm.stdout.take().unwrap()).lines();
        while console.next_line().await.unwrap().expect("it boots").trim() != "first output" {}
        let elapsed = start.elapsed();
        vmm.kill().await.unwrap();
        elapsed
    }

    async fn restore(self) -> Duration {
        let start = Instant::now();
        let (mut vmm, put) = self.launch().await;
        let memory = json!({"backend_type": "File", "backend_path": "/channel/snapshot.memory"});
        put(
            "/snapshot/load",
            json!({"snapshot_path": "/channel/snapshot.state", "mem_backend": memory, "resume_vm": true}),
        )
        .await;

        let id = JobId::try_from("bare".to_owned()).unwrap();
        let spec = JobSpec { argv: ["bash", "-c", "echo hi"].map(Into::into).into(), ..JobSpec::default() };
        assert_eq!(self.ask(Request::Start { id: id.clone(), spec }).await, Frame::Message(Reply::Done));
        assert!(matches!(self.ask(Request::Attach { id, offset: 0 }).await, Frame::Data(_, bytes) if bytes == b"hi\n"));
        let elapsed = start.elapsed();
        vmm.kill().await.unwrap();
        elapsed
    }

    async fn ask(&self, request: Request) -> Frame<Reply> {
        let socket: UnixStream = base::sys::socket::connect(&self.root.join("channel/guest")).await.unwrap();
        let mut connection = BufReader::new(socket);
        connection.write_all(format!("CONNECT {GUEST_PORT}\n").as_bytes()).await.unwrap();
        connection.read_line(&mut String::new()).await.unwrap();
        frame::write_message(&mut connection, &request).await.unwrap();
        frame::read(&mut connection).await.unwrap()
    }
}
