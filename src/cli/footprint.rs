//! Keeping the server's memory small.

use nix::libc;

/// By itself, glibc keeps eight heaps for each core, and blocks of up to 32 MiB in them. Each heap then stays at the
/// most that it has ever held. To be called while the process has one thread.
pub fn limit_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointer, and no other thread is allocating.
    unsafe {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        libc::mallopt(libc::M_ARENA_MAX, cores.min(4) as libc::c_int);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Most of the code that a start runs never runs again. This unmaps the program's code, so that only what is used from
/// now on is mapped again. The pages stay in the kernel's cache, where they are the first to make room for others.
pub fn unmap_startup_code() {
    // The linker defines these.
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let whole_pages = (end.addr() - start.addr()) & !4095;
    // SAFETY: the range has only code and constants. Nothing has written to it, so it is read back as it was.
    unsafe { libc::madvise(start.cast_mut().cast(), whole_pages, libc::MADV_DONTNEED) };
}
