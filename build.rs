//! Asks the linker for a smaller program that starts sooner, where the host can link and load one.

use std::env;
use std::path::Path;
use std::process::Command;

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Rust from rustup links with its own lld. A distribution's may use a linker that lacks these options.
fn has_lld() -> Option<bool> {
    let libraries = output_of(&env::var("RUSTC").ok()?, &["--print", "target-libdir"])?;
    Some(env::var("TARGET").ok()? == "x86_64-unknown-linux-gnu" && Path::new(&libraries).join("../bin/gcc-ld").exists())
}

fn glibc_minor_version() -> Option<u32> {
    output_of("getconf", &["GNU_LIBC_VERSION"])?.strip_prefix("glibc 2.")?.split('.').next()?.parse().ok()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("PROFILE").as_deref() != Ok("release") || has_lld() != Some(true) {
        return;
    }
    // Generic code leaves thousands of functions that are the same.
    println!("cargo::rustc-link-arg-bins=-Wl,--icf=all");
    // This saves 5 MB that every start reads, but an older glibc can't load it.
    if glibc_minor_version() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
