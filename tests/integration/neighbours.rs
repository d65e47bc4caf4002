//! What users' machines can take from each other, and learn of each other.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn bobs_machine(server: &Server, agent: &str) -> Value {
    server.cli_as("bob", &["machine", "status", agent, "--json"]).await.json()
}

#[tokio::test]
async fn a_member_who_holds_all_of_the_memory_gives_up_what_is_over_their_share() {
    let mut server = Server::new();
    server.variables.push(("INGLE_MEMORY_BUDGET", "1G".into()));
    server.serve().await;
    server.cli(&["agent", "create", "ada"]).await.ok();
    server.cli(&["user", "add", "bob"]).await.ok();
    server.cli_as("bob", &["agent", "create", "big", "--keep-awake"]).await.ok();
    assert_has(
        server.cli(&["agent", "set", "ada", "--memory", "900000M"]).await.failure(),
        "of memory for all machines",
    );
    assert_has(server.cli(&["agent", "create", "huge", "--disk", "4T"]).await.failure(), "whole disk");

    // The last release stored any size.
    let database = server.database();
    let enlarge = "UPDATE machines SET settings = json_set(settings, '$.memory_mib', 900000) WHERE hostname = 'big'";
    assert_eq!(database.execute(enlarge, []), Ok(1));
    server.cli_as("bob", &["agent", "set", "big", "--idle-after", "1h"]).await.ok();
    server.cli_as("bob", &["exec", "big", "--", "touch", "kept"]).await.ok();
    assert_eq!(bobs_machine(&server, "big").await["memory_given_mib"], 1024);

    assert_eq!(server.cli(&["ask", "ada", "!echo admitted"]).await.ok(), "admitted\n");
    assert_eq!(server.machine().await["memory_given_mib"], 512);
    assert_eq!(server.cli_as("bob", &["exec", "big", "--", "ls"]).await.ok(), "kept\n");
}

#[tokio::test]
async fn a_quota_holds_for_all_of_a_members_machines_together() {
    let mut server = Server::new();
    server.variables.push(("INGLE_MEMORY_BUDGET", "10G".into()));
    server.serve().await;
    server.cli(&["user", "add", "bob"]).await.ok();
    let limits = server.cli_as("bob", &["quota", "--json"]).await.json()["limits"].clone();
    assert_eq!((&limits["memory_mib"], &limits["processes"]), (&json!(5120), &json!(16_384)));
    assert_has(server.cli(&["quota"]).await.ok(), "with no limit");
    server.cli_as("bob", &["agent", "create", "one", "--keep-awake"]).await.ok();
    server.cli_as("bob", &["agent", "create", "two"]).await.ok();
    server.cli_as("bob", &["machine", "start", "one"]).await.ok();

    assert_has(server.cli(&["quota", "bob", "--memory", "11G"]).await.failure(), "from 256 to 10240");
    server.cli(&["quota", "bob", "--memory", "512M", "--disk", "200M", "--processes", "200"]).await.ok();
    assert_eq!(server.get("/admin/audit").await["items"][0]["action"], "set_quota");
    until("it runs within the quota", async || bobs_machine(&server, "one").await["memory_given_mib"] == 512).await;
    assert_eq!(server.get("/users/bob/quota").await["used"]["processes"], 200);
    for [flag, size] in [["--memory", "2G"], ["--disk", "9G"], ["--processes", "2000"]] {
        assert_has(
            server.cli_as("bob", &["agent", "set", "one", flag, size]).await.failure(),
            "An admin can raise that",
        );
    }

    let raise = async {
        until("it waits", async || bobs_machine(&server, "two").await["queued"] == true).await;
        server.cli(&["quota", "bob", "--memory", "default", "--processes", "default"]).await.ok();
    };
    tokio::join!(server.cli_as("bob", &["machine", "start", "two"]), raise).0.ok();

    server
        .cli_as("bob", &["exec", "two", "--", "sh", "-c", "head -c 220M /dev/zero >big; sync -f big; sleep 1000"])
        .await;
    let stopped = async || Some(bobs_machine(&server, "two").await).filter(|machine| machine["state"] == "failed");
    assert_has(eventually("it is stopped", stopped).await["failure"].as_str().unwrap(), "ask an admin for more");
    assert_has(server.cli_as("bob", &["checkpoint", "create", "one"]).await.failure(), "ask an admin for more");
    server.cli_as("bob", &["exec", "two", "--", "rm", "big"]).await.ok();
    until("there is room", async || server.cli_as("bob", &["checkpoint", "create", "one"]).await.code == 0).await;
    assert!(server.signal(Signal::SIGTERM).await.success());
}

/// Root in the machine tries each way to the kernel's own files, and prints those that work. Two are meant to.
const WAYS_AROUND: &str = r#"
import ctypes, os
libc = ctypes.CDLL(None)
BIND, MOVE, DETACH = 4096, 8192, 2
os.mkdir("/tmp/new")

def mount(source, kind="", flags=0, options=""):
    return libc.mount(source.encode(), b"/tmp/new", kind.encode(), ctypes.c_ulong(flags), options.encode())

def report(way, result):
    if result == 0:
        print(way, flush=True)

def try_new_file_systems():
    for kind, options in [("proc", ""), ("sysfs", ""), ("cgroup2", ""), ("cgroup", "blkio")]:
        report(kind, mount("none", kind, 1, options))
    report("a cgroup namespace", libc.unshare(os.CLONE_NEWCGROUP))

report("a tmpfs", mount("none", "tmpfs"))
report("unmounting a cover", libc.umount2(b"/proc/diskstats", DETACH))
report("moving a cover", mount("/proc/fs", flags=MOVE))
report("binding without the covers", mount("/proc", flags=BIND))
try_new_file_systems()
report("new namespaces", libc.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWNET))
if os.fork() == 0:
    try_new_file_systems()
else:
    os.wait()
"#;

#[tokio::test]
async fn a_namespace_machine_sees_nothing_of_the_host_or_its_neighbours_in_proc_and_sys() {
    let server = Server::with_agent().await;
    server.cli(&["agent", "create", "neighbour"]).await.ok();
    server.cli(&["exec", "neighbour", "--", "true"]).await.ok();

    assert_eq!(
        server.cli(&["exec", "ada", "--", "python3", "-c", WAYS_AROUND]).await.ok(),
        "a tmpfs\nnew namespaces\n"
    );
    let script = r#"exec 2>/dev/null
        cat /proc/{diskstats,partitions,cmdline,cgroups,vmstat,locks,timer_list,sys/kernel/core_pattern,sys/fs/file-nr}
        find /proc/fs /proc/pressure /proc/sys/user /sys/block /sys/fs /sys/class /sys/devices/virtual -mindepth 1
        grep -v ':/$' /proc/self/cgroup; readlink /proc/1/fd/1; true"#;
    assert_eq!(server.sh(script).await.ok(), "");
    let scratch = server.scratch().file_name().unwrap().to_str().unwrap();
    let search =
        format!("grep -rlsF -D skip --exclude-dir=task --exclude={{cmdline,pagemap,mem}} {scratch} /proc /sys");
    assert_eq!(server.sh(&search).await.stdout, "");

    let ordinary = r#"set -e; nproc; getconf _NPROCESSORS_ONLN; python3 -c 'import os; print(os.cpu_count())'
        node -p 'os.cpus().length'; node -p 'os.totalmem() >> 20'; free -m | awk '/Mem/ { print $2 }'
        { ps aux; top -bn1; uptime; lscpu; df; apt list --installed 2>&1; unshare --user --pid --net --fork true; } >/dev/null"#;
    let ran = server.sh(ordinary).await;
    assert_eq!(ran.stderr, "");
    let numbers: Vec<u32> = ran.ok().lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers[..4].iter().all(|cpus| *cpus > 0) && numbers[4..] == [256, 256], "{numbers:?}");
}
