//! Builds bindings/c with Go, and links it.

use std::{env, path::Path, process::Command};

/// All that goes into the library. The repository's root would include cargo's own output.
const SOURCES: &str = "go.mod go.sum admit bindings/c budget evict internal pce srs";

fn main() {
    let var = |name| env::var(name).unwrap_or_else(|e| panic!("{name}: {e}"));
    let root = Path::new(&var("CARGO_MANIFEST_DIR")).join("../..");
    let out = var("OUT_DIR");
    for source in SOURCES.split(' ') {
        println!("cargo:rerun-if-changed={}", root.join(source).display());
    }
    for name in ["GO", "CC"] {
        println!("cargo:rerun-if-env-changed={name}");
    }

    let (os, arch) = (var("CARGO_CFG_TARGET_OS"), var("CARGO_CFG_TARGET_ARCH"));
    assert!(
        os == "linux" && var("CARGO_CFG_TARGET_ENV") == "gnu",
        "headroom links only on Linux with glibc, not {}",
        var("TARGET")
    );
    let arch = match arch.as_str() {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let go = env::var("GO").unwrap_or("go".into());
    let status = Command::new(&go)
        .current_dir(root)
        .envs([("GOOS", "linux"), ("GOARCH", arch)])
        .envs([("CGO_ENABLED", "1"), ("GOWORK", "off")])
        .args(["build", "-buildmode=c-archive", "-buildvcs=false", "-o"])
        .arg(Path::new(&out).join("libheadroom.a"))
        .arg("./bindings/c")
        .status()
        .unwrap_or_else(|e| panic!("cannot run {go:?}: {e}; install Go 1.25, or set GO to its path"));
    assert!(status.success(), "go build failed: {status}");

    println!("cargo:rustc-link-search=native={out}");
    println!("cargo:rustc-link-lib=static=headroom");
}
