//! Where the programs that tests run come from.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use kinformer_testkit::conformance;
use parking_lot::Mutex;

/// The path of kubectl.
pub fn kubectl() -> PathBuf {
    asset("kubectl")
}

/// The path of the Go command `conformance/cmd/NAME`, which is brought up to date on first use.
///
/// This blocks, for minutes if Go's build cache is cold: call it before any deadline starts.
pub fn go_command(name: &str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let module = Path::new(env!("CARGO_MANIFEST_DIR"));
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let path = module.with_file_name("").join(target).join("go").join(name);
    let mut built = BUILT.lock();
    if !built.contains(&path) {
        let output = Command::new("go")
            .current_dir(module)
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

/// The path of nginx.
pub(crate) fn nginx() -> PathBuf {
    let path = env::var_os("NGINX_BINARY");
    (path.expect("NGINX_BINARY is not set; run this test with conformance/run")).into()
}

/// The path of a released Kubernetes or etcd binary.
pub(crate) fn asset(name: &str) -> PathBuf {
    conformance::asset(name).expect("run this test with conformance/run")
}
