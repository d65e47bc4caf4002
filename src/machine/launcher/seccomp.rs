//! The system calls that a `namespace` machine may not make.
//!
//! A network namespace does not confine every kind of socket: vsock would reach the hypervisor of a host that is itself a
//! VM. So only the families that it does confine are allowed. The other calls reach parts of the kernel that namespaces
//! do not divide, or that have often been the way out of them.
//!
//! The libraries for this also set `no_new_privs`, which would break `sudo` in the machine.

use std::io;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, sock_filter,
};

const SOCKET_FAMILIES: [libc::c_int; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

const REFUSED: [libc::c_long; 20] = [
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_delete_module,
    libc::SYS_finit_module,
    libc::SYS_init_module,
    // It can also make sockets, unseen by this filter.
    libc::SYS_io_uring_setup,
    libc::SYS_ioperm,
    libc::SYS_iopl,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_quotactl,
    libc::SYS_request_key,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// For this process and all that come of it. It must be root in its user namespace.
pub fn confine() -> io::Result<()> {
    let mut filter = filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: `program` describes `filter`, and the kernel copies both before it returns.
    nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })?;
    Ok(())
}

fn filter() -> Vec<sock_filter> {
    // Offsets in `struct seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;
    const X86_64: u32 = 0xc000_003e;
    const X32_CALLS: u32 = 0x4000_0000;

    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let answer = |verdict| step(BPF_RET, verdict, 0, 0);
    let answer_if = |test: u32, value, verdict| [step(BPF_JMP | test, value, 0, 1), answer(verdict)];
    let answer_unless = |value, verdict| [step(BPF_JMP | BPF_JEQ, value, 1, 0), answer(verdict)];
    // As if the kernel lacked it, which programs know how to do without.
    let absent = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

    let mut filter = vec![load(ARCHITECTURE)];
    filter.extend(answer_unless(X86_64, absent));
    filter.push(load(NUMBER));
    filter.extend(answer_if(BPF_JGE, X32_CALLS, absent));
    filter.extend(REFUSED.into_iter().flat_map(|call| answer_if(BPF_JEQ, call as u32, absent)));
    filter.extend(answer_unless(libc::SYS_socket as u32, SECCOMP_RET_ALLOW));
    filter.push(load(FIRST_ARGUMENT));
    filter.extend(SOCKET_FAMILIES.into_iter().flat_map(|family| answer_if(BPF_JEQ, family as u32, SECCOMP_RET_ALLOW)));
    filter.push(answer(SECCOMP_RET_ERRNO | libc::EACCES as u32));
    filter
}
