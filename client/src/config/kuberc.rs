//! The part of kubectl's `kuberc` file that says which exec plugins may run.

use std::path::{Path, PathBuf};
use std::{env, io};

use serde::Deserialize;

use super::{Auth, Config, invalid, text, yaml};
use crate::Error;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    kind: Option<String>,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    command: Option<String>,
    /// What kubectl 1.35 called `command`.
    name: Option<String>,
}

impl Config {
    /// Fails if this would run an exec plugin that the user's `kuberc` forbids, by its
    /// `credentialPluginPolicy`. Call it in a program that people run in place of kubectl.
    ///
    /// The file is `path`, as with `--kuberc`, or else `$KUBERC`, or else `~/.kube/kuberc` if that
    /// exists. `KUBERC=off` and `KUBECTL_KUBERC=false` turn off the last two. A file that cannot be
    /// understood allows no plugin.
    ///
    /// With `Allowlist`, the plugin and an entry must be the same program once both are looked up
    /// in `PATH`. The file's aliases and defaults are not used.
    pub fn obey_kuberc(mut self, path: Option<&Path>) -> Result<Self, Error> {
        let Auth::Exec(plugin) = &mut self.auth else {
            return Ok(self);
        };
        let variable = env::var_os("KUBERC").filter(|value| !value.is_empty());
        let is_off = variable.as_ref().is_some_and(|value| value == "off")
            || env::var("KUBECTL_KUBERC").is_ok_and(|value| value.eq_ignore_ascii_case("false"));
        if is_off && path.is_none() {
            return Ok(self);
        }
        let named = path.map(PathBuf::from).or(variable.map(PathBuf::from));
        let is_optional = named.is_none();
        let Some(path) = named.or_else(|| Some(env::home_dir()?.join(".kube/kuberc"))) else {
            return Ok(self);
        };
        let preference = match text::read(&path) {
            Ok(text) => Preference::parse(&text),
            Err(error) if is_optional && error.kind() == io::ErrorKind::NotFound => {
                return Ok(self);
            }
            Err(error) => Err(error.to_string()),
        };
        let allowed = preference.and_then(|preference| preference.allow(&plugin.command));
        plugin.command = allowed.map_err(|cause| {
            let command = &plugin.command;
            invalid(format!(
                "exec plugin {command:?} is not run: kuberc {path:?}: {cause}"
            ))
        })?;
        Ok(self)
    }
}

impl Preference {
    /// The first document of this kind, as in kubectl, or else the first of any.
    fn parse(text: &str) -> Result<Self, String> {
        let lines = Vec::from_iter(text.lines());
        let documents = lines.split(|line| line.starts_with("---"));
        let documents =
            documents.filter_map(|lines| yaml::parse::<Self>(&lines.join("\n")).transpose());
        let documents = documents.collect::<Result<Vec<_>, _>>()?.into_iter();
        let first = documents.min_by_key(|document| document.kind.as_deref() != Some("Preference"));
        Ok(first.unwrap_or_default())
    }

    /// The program to run for `command`.
    fn allow(self, command: &Path) -> Result<PathBuf, String> {
        let policy = self.credential_plugin_policy.unwrap_or_default();
        let entries = match (&*policy, self.credential_plugin_allowlist) {
            ("" | "AllowAll", None) => return Ok(command.into()),
            ("DenyAll", _) => return Err("credentialPluginPolicy is DenyAll".into()),
            ("Allowlist", entries) => entries.unwrap_or_default(),
            ("" | "AllowAll", Some(_)) => {
                return Err(
                    "credentialPluginAllowlist needs credentialPluginPolicy: Allowlist".into(),
                );
            }
            _ => return Err("credentialPluginPolicy is not AllowAll, DenyAll or Allowlist".into()),
        };
        // The path that was checked is the one that runs. A bare name would be looked up again, in
        // a `PATH` that the kubeconfig can set.
        let program =
            locate(command).ok_or("there is no such program to compare with the allowlist")?;
        let mut allowed = entries
            .into_iter()
            .filter_map(|entry| entry.command.or(entry.name));
        match allowed.any(|entry| locate(entry.as_ref()).as_ref() == Some(&program)) {
            true => Ok(program),
            false => Err(format!("{program:?} is not in credentialPluginAllowlist")),
        }
    }
}

/// Where a command is. Links are followed only in its folder, since one binary may be several
/// programs under several names.
fn locate(command: &Path) -> Option<PathBuf> {
    let folders = match command.parent()? {
        bare if bare.as_os_str().is_empty() => {
            let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH")?));
            Vec::from_iter(folders.into_iter().filter(|folder| folder.is_absolute()))
        }
        folder => vec![folder.into()],
    };
    folders.into_iter().find_map(|folder| {
        let path = folder.canonicalize().ok()?.join(command.file_name()?);
        let with_extension = path.with_added_extension(env::consts::EXE_EXTENSION);
        [path, with_extension]
            .into_iter()
            .find(|path| is_program(path))
    })
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| {
        cfg_select! {
            unix => { file.is_file() && std::os::unix::fs::MetadataExt::mode(&file) & 0o111 != 0 }
            _ => { file.is_file() }
        }
    })
}
