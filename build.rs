//! Packs the binary's relocations if glibc supports it. Unpacked relocations are a tenth of a worker's memory.

use std::env::var;
use std::process::Command;

const MIN_GLIBC_VERSION: [u32; 2] = [2, 36];

fn read_glibc_version() -> Option<Vec<u32>> {
    let stdout = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    str::from_utf8(&stdout).ok()?.trim().strip_prefix("glibc ")?.split('.').map(|part| part.parse().ok()).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("TARGET") == var("HOST") && read_glibc_version().is_some_and(|version| *version >= MIN_GLIBC_VERSION[..]) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
