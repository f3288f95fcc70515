//! Where the programs that tests run come from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use parking_lot::Mutex;

/// The path of kubectl.
pub fn kubectl() -> PathBuf {
    asset("kubectl")
}

/// The path of the Go command `cmd/NAME` of `conformance` or `conformance/peers`, which is brought
/// up to date on first use. Go fetches the toolchain that the module names, if its own is older.
///
/// This blocks, for minutes if Go's build cache is cold: call it before any deadline starts.
pub fn go_command(name: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let servers = Path::new(env!("CARGO_MANIFEST_DIR"));
    let peers = Some(servers.join("peers")).filter(|peers| peers.join("cmd").join(name).exists());
    let path = target().join("go").join(name);
    let mut built = BUILT.lock();
    if !built.contains(&path) {
        let output = Command::new("go")
            .current_dir(peers.as_deref().unwrap_or(servers))
            .env("GOTOOLCHAIN", "auto")
            .args(["build", "-o"])
            .arg(&path)
            .arg(format!("./cmd/{name}"))
            .output()
            .unwrap_or_else(|error| panic!("run go: {error}; is Go installed?"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "build cmd/{name}:\n{errors}");
        built.insert(path.clone());
    }
    path
}

/// Builds an example of the last release, from that release's sources in git. Returns the program,
/// and the folder with those sources.
///
/// This blocks, for a minute or more: call it before any deadline starts.
pub fn released_example(name: &str) -> (PathBuf, PathBuf) {
    let release = include_str!("../release").trim();
    let folder = target().join("released").join(release);
    let run = |command: &mut Command| {
        let output = command.output().expect("run git, tar and cargo");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}:\n{errors}");
    };
    fs::create_dir_all(&folder).expect("make a folder for the release");
    let archive = folder.join("sources.tar");
    run(Command::new("git")
        .current_dir(root())
        .args(["archive", release, "--output"])
        .arg(&archive));
    run(Command::new("tar")
        .current_dir(&folder)
        .arg("-xf")
        .arg(&archive));
    // With the whole workspace selected, and our build folder, only its own crates are compiled.
    run(Command::new(env!("CARGO"))
        .current_dir(&folder)
        .args(["build", "--locked", "--workspace", "--example", name])
        .env("CARGO_TARGET_DIR", folder.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", target()));
    (folder.join("target/debug/examples").join(name), folder)
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The path of nginx.
pub(crate) fn nginx() -> PathBuf {
    let path = env::var_os("NGINX_BINARY");
    (path.expect("NGINX_BINARY is not set; run this test with conformance/run")).into()
}

/// The path of a released Kubernetes or etcd binary.
pub(crate) fn asset(name: &str) -> PathBuf {
    let folder = env::var_os("KUBEBUILDER_ASSETS");
    let folder = folder.expect("KUBEBUILDER_ASSETS is not set; run this test with conformance/run");
    std::path::absolute(folder)
        .expect("it is a path")
        .join(name)
}
