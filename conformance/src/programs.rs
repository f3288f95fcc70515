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
    let package = format!("./cmd/{name}");
    let peers = Some(module().join("peers")).filter(|peers| peers.join(&package).exists());
    go_build(peers.as_deref().unwrap_or(module()), name, &[&package])
}

/// The etcd that `go.mod` names, which kube-apiserver needs to serve watch-lists. This blocks too.
pub(crate) fn current_etcd() -> PathBuf {
    go_build(module(), "etcd", &["go.etcd.io/etcd/server/v3"])
}

/// The kube-apiserver that `go.mod` names. This blocks too.
pub(crate) fn current_api_server() -> PathBuf {
    let lines = include_str!("../go.mod").lines();
    let mut required = lines.filter_map(|line| line.strip_prefix("\tk8s.io/kubernetes "));
    let version = required.next().and_then(|rest| rest.split(' ').next());
    let version = version.expect("go.mod requires k8s.io/kubernetes");
    let minor = version.split('.').nth(1).expect("it is a release");
    // It learns its version from the linker, which is much faster without debugging information.
    let set = "-X k8s.io/component-base/version";
    let flags = format!(
        "-ldflags=-s -w {set}.gitVersion={version} {set}.gitMajor=1 {set}.gitMinor={minor}"
    );
    let package = "k8s.io/kubernetes/cmd/kube-apiserver";
    go_build(module(), "kube-apiserver", &[&flags, package])
}

fn go_build(module: &Path, name: &str, arguments: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let path = target().join("go").join(name);
    let mut built = BUILT.lock();
    if !built.contains(&path) {
        let output = Command::new("go")
            .current_dir(module)
            .env("GOTOOLCHAIN", "auto")
            .args(["build", "-o"])
            .arg(&path)
            .args(arguments)
            .output()
            .unwrap_or_else(|error| panic!("run go: {error}; is Go installed?"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "build {name}:\n{errors}");
        built.insert(path.clone());
    }
    path
}

/// Builds an example of the last release, from that release's sources in git. Returns the program,
/// and the folder with those sources.
///
/// This blocks, for a minute or more: call it before any deadline starts.
pub fn released_example(name: &str) -> (PathBuf, PathBuf) {
    let folder = build_released("--example", name);
    (folder.join("target/debug/examples").join(name), folder)
}

/// The same for a binary, without the folder.
pub fn released_binary(name: &str) -> PathBuf {
    let folder = build_released("--bin", name);
    folder.join("target/debug").join(name)
}

fn build_released(kind: &str, name: &str) -> PathBuf {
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
    run(cargo()
        .current_dir(&folder)
        .args(["build", "--locked", "--workspace", kind, name])
        .env("CARGO_TARGET_DIR", folder.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", target()));
    folder
}

/// Cargo, without the variables that describe this test's package. ring's build script depends on
/// them, so with them every crate above it would be built again, now and in the next build.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn module() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn root() -> PathBuf {
    module().with_file_name("")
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
