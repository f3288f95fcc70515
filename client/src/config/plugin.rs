//! A credential plugin, as a kubeconfig describes it. `connect::exec` runs it.

use std::path::PathBuf;

use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Plugin {
    pub(crate) api_version: String,
    pub(crate) command: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) install_hint: Option<String>,
    pub(crate) interaction: Interaction,
    pub(crate) cluster: Option<Value>,
}

/// The kubeconfig's `interactiveMode`: whether a plugin gets this process's standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interaction {
    Never,
    IfAvailable,
    Always,
}
