//! Builds the shared libraries that the command embeds, since `cargo install` installs only programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PAPI: &str = "libpapi.so.7.2";
const OTHER_PAPIS: [&str; 5] = ["libpapi.so", "libpapi.so.6.0", "libpapi.so.7.0", "libpapi.so.7.1", "libpapi.so.7.3"];
/// glibc before 2.34 keeps `dlsym` and `pthread_create` apart.
const OLD_GLIBC: [&str; 4] = ["-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0", "-lgcc"];

fn main() {
    let (probe, out) = (folder("probe"), PathBuf::from(variable("OUT_DIR")));
    build_rust("probe", "libtachos_probe.so.1", &out);
    build_rust("papi", PAPI, &out);
    build_rust("sde", "libsde.so.1", &out);
    build_heap(&out);
    build_preload(&probe.join("preload"), &out);
    // Once one of these is loaded, the loader looks for no other library of its name.
    for name in OTHER_PAPIS {
        run(compiler(name, &out).args(["-nostdlib", "-Wl,--no-as-needed"]).arg(out.join(PAPI)));
    }
    let versions = format!("-Wl,--version-script={}", probe.join("stubs/roctx.map").display());
    run(compiler("libroctx64.so.4", &out).arg(probe.join("stubs/roctx.c")).arg(versions));
    run(compiler("librocprofiler-sdk-roctx.so.1", &out).arg(probe.join("stubs/roctx.c")));
    println!("cargo::rustc-env=ROCTX_HEADER={}", probe.join("include/roctx.h").display());
    for part in ["preload", "stubs", "include"] {
        println!("cargo::rerun-if-changed={}", probe.join(part).display());
    }
    for name in ["probe", "wire", "counters", "papi", "sde", "heap"] {
        println!("cargo::rerun-if-changed={}", folder(name).join("src").display());
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn folder(name: &str) -> PathBuf {
    variable(&format!("DEP_TACHOS_{}_DIR", name.to_uppercase())).into()
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

/// It keeps unwinding, since C++ exceptions and thread cancellation pass through the probe's wrappers and libpapi's
/// overflow handlers.
fn build_rust(name: &str, soname: &str, out: &Path) {
    // Clippy only needs a library to be there.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if env::var_os("CLIPPY_ARGS").is_some() {
        return run(compiler(soname, out).args(["-x", "c", "/dev/null"]));
    }
    let built = wrap(name, ["cdylib", "unwind", ""], &format!("-Clink-arg=-Wl,-soname,{soname},-z,nodelete"), out);
    fs::copy(built.with_extension("so"), out.join(soname)).unwrap();
}

/// It is preloaded, and so has no `std` and is linked by the C compiler.
fn build_heap(out: &Path) {
    let handler = "#[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { unsafe extern \"C\" { safe fn abort() -> !; } abort() }";
    let (built, front) =
        (wrap("heap", ["staticlib", "abort", handler], "-Cforce-unwind-tables", out), folder("heap").join("front"));
    println!("cargo::rerun-if-changed={}", front.display());
    run(preloadable("libtachos_heap.so", out)
        .args(["malloc.c", "operators.c", "privileges.c", "process.c"].map(|name| front.join(name)))
        .arg(built.with_extension("a"))
        .args(["-fno-builtin", "-Wl,--gc-sections,--exclude-libs,ALL,-z,now"])
        .args(OLD_GLIBC));
}

/// Builds a crate as another kind of library, optimised whatever the profile. Gives its path but for the extension.
fn wrap(name: &str, [kind, panic, code]: [&str; 3], flag: &str, out: &Path) -> PathBuf {
    let ([own, wire, counters], wrapper) = ([name, "wire", "counters"].map(folder), out.join(name));
    let manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "{name}", edition = "2024" }}
        lib = {{ path = "lib.rs", crate-type = ["{kind}"] }}
        dependencies.tachos-{name}.path = {own:?}
        patch.crates-io.tachos-wire.path = {wire:?}
        patch.crates-io.tachos-counters.path = {counters:?}
        profile.release = {{ lto = true, codegen-units = 1, strip = "debuginfo", panic = "{panic}" }}"#
    );
    fs::create_dir_all(&wrapper).unwrap();
    // A file that is written again would have the library built again.
    for (file, text) in [("Cargo.toml", manifest), ("lib.rs", format!("#![no_std] extern crate tachos_{name}; {code}"))]
    {
        if fs::read_to_string(wrapper.join(file)).ok().as_ref() != Some(&text) {
            fs::write(wrapper.join(file), text).unwrap();
        }
    }
    let here = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    if let Some(lock) = here.ancestors().find_map(|folder| fs::read(folder.join("Cargo.lock")).ok()) {
        fs::write(wrapper.join("Cargo.lock"), lock).unwrap();
    }
    let (target, built) = (variable("TARGET"), out.join("target"));
    run(Command::new(variable("CARGO"))
        .args(["rustc", "--release", "--offline", "--target", &target, "--manifest-path"])
        .arg(wrapper.join("Cargo.toml"))
        .args(["--", flag])
        .envs([("CARGO_TARGET_DIR", &built), ("CARGO_BUILD_BUILD_DIR", &built)])
        .env_remove("RUSTC_WORKSPACE_WRAPPER"));
    built.join(target).join(format!("release/lib{name}"))
}

fn compiler(soname: &str, out: &Path) -> Command {
    let mut command = Command::new(cc::Build::new().cargo_metadata(false).get_compiler().path());
    command.args(["-std=gnu11", "-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o"]).arg(out.join(soname));
    command.args((!soname.starts_with("libtachos_")).then(|| format!("-Wl,-soname,{soname}")));
    command
}

/// Not linked to libc, so that it names no symbol versions and musl loads it too.
fn preloadable(name: &str, out: &Path) -> Command {
    let mut command = compiler(name, out);
    command.args(["-fvisibility=hidden", "-U_FORTIFY_SOURCE", "-fno-stack-protector", "-nostdlib"]);
    command
}

/// Optimisation is needed: the `dlopen` and `dlsym` hooks must make tail calls.
fn build_preload(sources: &Path, out: &Path) {
    run(preloadable("libtachos_preload.so", out)
        .args(["exec.c", "leaving.c", "recording.c", "roctx.c", "timer.c"].map(|name| sources.join(name)))
        .args(["gomp.c", "hip.c", "offload.c", "openmp.c"].map(|name| sources.join(name)))
        .args(OLD_GLIBC));
    run(preloadable("libtachos_mpi.so", out)
        .args(["gloo.c", "mpi.c", "mpi_library.c"].map(|name| sources.join(name)))
        .args(OLD_GLIBC));
    run(preloadable("libtachos_opengl.so", out).arg(sources.join("opengl.c")).args(OLD_GLIBC));
}
