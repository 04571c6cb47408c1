//! Links the library: the one in HEADROOM_LIB_DIR, or else one that it builds with Go.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// All that goes into the library. Watching the repository's root would include cargo's own output.
const SOURCES: [&str; 9] = ["go.mod", "go.sum", "admit", "bindings/c", "budget", "evict", "internal", "pce", "srs"];

fn main() {
    assert!(
        cargo("CARGO_CFG_TARGET_OS") == "linux" && cargo("CARGO_CFG_TARGET_ENV") == "gnu",
        "headroom links only on Linux with glibc, not {}",
        cargo("TARGET")
    );
    let folder = match setting("HEADROOM_LIB_DIR") {
        Some(folder) => prebuilt(folder.into()),
        None => build(),
    };
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=static=headroom");
}

/// A variable that cargo always sets.
fn cargo(name: &str) -> String {
    env::var(name).unwrap_or_else(|e| panic!("{name}: {e}"))
}

/// A variable that the user may set.
fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn watch(path: &Path) {
    println!("cargo:rerun-if-changed={}", path.display());
}

fn prebuilt(folder: PathBuf) -> PathBuf {
    // Cargo runs this script in the crate's folder, which is not where the user's relative path starts.
    assert!(folder.is_absolute(), "HEADROOM_LIB_DIR must be an absolute path, not {folder:?}");
    let archive = folder.join("libheadroom.a");
    assert!(archive.is_file(), "HEADROOM_LIB_DIR is set, but there is no {archive:?}");
    watch(&archive);
    folder
}

fn build() -> PathBuf {
    let module = go_module();
    let out = PathBuf::from(cargo("OUT_DIR"));
    let go = setting("GO").unwrap_or("go".into());
    let mut command = Command::new(&go);
    command
        .current_dir(&module)
        .envs([("GOOS", "linux"), ("GOARCH", &go_arch()), ("CGO_ENABLED", "1"), ("GOWORK", "off")])
        .envs(c_compiler().map(|compiler| ("CC", compiler)))
        .args(["build", "-buildmode=c-archive", "-buildvcs=false", "-trimpath"])
        .args(module.join("vendor").is_dir().then_some("-mod=vendor"))
        .arg("-o")
        .arg(out.join("libheadroom.a"))
        .arg("./bindings/c");
    let status = command.status().unwrap_or_else(|e| {
        panic!("cannot run {go:?}: {e}; install Go 1.25 or later, set GO to its path, or set HEADROOM_LIB_DIR")
    });
    assert!(status.success(), "go build failed: {status}");
    out
}

/// Finds the Go code: inside a self-contained crate, or around one that lies in the repository.
fn go_module() -> PathBuf {
    let folder = PathBuf::from(cargo("CARGO_MANIFEST_DIR"));
    let own = folder.join("go");
    if own.join("go.mod").is_file() {
        watch(&own);
        return own;
    }
    let root = folder.join("../..");
    assert!(
        root.join("bindings/c/headroom.h").is_file(),
        "this copy of the crate lacks Headroom's Go code. Depend on the crate that the repository's \
         bindings/make-crate writes, or set HEADROOM_LIB_DIR to a folder with a prebuilt libheadroom.a"
    );
    for source in SOURCES {
        watch(&root.join(source));
    }
    let exports = root.join("bindings").read_dir().expect("bindings is a folder");
    for file in exports.flatten().map(|entry| entry.path()).filter(|path| path.is_file()) {
        watch(&file);
    }
    root
}

fn go_arch() -> String {
    match cargo("CARGO_CFG_TARGET_ARCH").as_str() {
        "x86_64" => "amd64".into(),
        "aarch64" => "arm64".into(),
        other => other.into(),
    }
}

/// Reads the variables of the cc crate, in its order. Without one, a cross build uses the target's linker.
fn c_compiler() -> Option<String> {
    let target = cargo("TARGET");
    let cross = target != cargo("HOST");
    let names: [&str; 4] = [
        &format!("CC_{target}"),
        &format!("CC_{}", target.replace('-', "_")),
        if cross { "TARGET_CC" } else { "HOST_CC" },
        "CC",
    ];
    let given = names.into_iter().find_map(setting);
    if given.is_some() || !cross {
        return given;
    }
    Some(setting("RUSTC_LINKER").unwrap_or(format!("{}-linux-gnu-gcc", cargo("CARGO_CFG_TARGET_ARCH"))))
}
