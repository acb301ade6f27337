//! Builds the two shared libraries that the command embeds, since `cargo install` installs only programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let folders = ["PROBE", "WIRE", "COUNTERS"].map(|name| variable(&format!("DEP_TACHOS_{name}_DIR")));
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rustc-env=PROBE_LIBRARY={}", build_probe(&folders, &out.join("probe")).display());
    let preload = build_preload(&Path::new(&folders[0]).join("preload"), &out);
    println!("cargo::rustc-env=PRELOAD_LIBRARY={}", preload.display());
    println!("cargo::rerun-if-changed={}/preload", folders[0]);
    folders.iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}/src"));
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

/// Wraps the probe in a `cdylib`, optimised whatever the profile. It keeps unwinding, since C++ exceptions and thread
/// cancellation pass through its OpenCL wrappers.
fn build_probe([probe, wire, counters]: &[String; 3], folder: &Path) -> PathBuf {
    let manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "wrapper", edition = "2024" }}
        lib = {{ path = "lib.rs", crate-type = ["cdylib"] }}
        dependencies.tachos-probe.path = {probe:?}
        patch.crates-io.tachos-wire.path = {wire:?}
        patch.crates-io.tachos-counters.path = {counters:?}
        profile.release = {{ lto = true, codegen-units = 1, strip = "debuginfo" }}"#
    );
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("lib.rs"), "extern crate tachos_probe;").unwrap();
    let here = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    if let Some(lock) = here.ancestors().find_map(|folder| fs::read(folder.join("Cargo.lock")).ok()) {
        fs::write(folder.join("Cargo.lock"), lock).unwrap();
    }
    let (target, built) = (variable("TARGET"), folder.join("target"));
    run(Command::new(variable("CARGO"))
        .args(["rustc", "--release", "--offline", "--target", &target, "--manifest-path"])
        .arg(folder.join("Cargo.toml"))
        .args(["--", "-Clink-arg=-Wl,-soname,libtachos_probe.so.1,-z,nodelete"])
        .envs([("CARGO_TARGET_DIR", &built), ("CARGO_BUILD_BUILD_DIR", &built)])
        .env_remove("RUSTC_WORKSPACE_WRAPPER"));
    built.join(target).join("release/libwrapper.so")
}

/// It is not linked to libc, so that it names no symbol versions and musl loads it too. glibc before 2.34 keeps
/// `dlsym` and `pthread_create` apart. Optimisation is needed: the `dlopen` hook must make a tail call.
fn build_preload(sources: &Path, out: &Path) -> PathBuf {
    let library = out.join("libtachos_preload.so");
    run(Command::new(cc::Build::new().cargo_metadata(false).get_compiler().path())
        .args(["-std=gnu11", "-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", "-fvisibility=hidden"])
        .args(["-U_FORTIFY_SOURCE", "-fno-stack-protector", "-nostdlib", "-o"])
        .arg(&library)
        .args(["exec.c", "leaving.c", "recording.c", "roctx.c", "timer.c"].map(|name| sources.join(name)))
        .args(["gomp.c", "hip.c", "offload.c", "openmp.c"].map(|name| sources.join(name)))
        .args(["-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0", "-lgcc"]));
    library
}
