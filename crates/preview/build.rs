//! Builds the policy module, which the binary carries inside it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // The outer build holds the lock on its own target folder.
    let target_dir = env::var_os("MODULE_TARGET_DIR").map_or_else(|| out.join("module"), PathBuf::from);
    for input in ["src", "Cargo.toml", "Cargo.lock", ".cargo/config.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    install_target();

    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.current_dir(&root).args(["build", "--locked", "--package", "taints-and-tolerations-policy"]);
    cargo.args(["--profile", "module", "--target", TARGET, "--target-dir"]).arg(&target_dir);
    // These are meant for the native build, and would override the module's own flags.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(variable);
    }
    assert!(cargo.status().is_ok_and(|status| status.success()), "cannot build the policy module; see above");
    let module = target_dir.join(TARGET).join("module/taints_and_tolerations_policy.wasm");
    fs::copy(module, out.join("policy.wasm")).expect("cargo has built the module");
}

fn install_target() {
    let rustc = env::var_os("RUSTC").expect("cargo sets RUSTC");
    let libraries = Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
    if libraries.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).exists()) {
        return;
    }
    let added = Command::new("rustup").args(["target", "add", TARGET]).status();
    assert!(added.is_ok_and(|status| status.success()), "Rust's {TARGET} target is missing: install it, and try again");
}
