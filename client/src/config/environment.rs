//! Finds the configuration: kubeconfig files first, then the pod's service account.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::kubeconfig::Kubeconfig;
use super::{Config, invalid, text};
use crate::Error;

/// What the search depends on, apart from files.
pub(super) struct Environment {
    variables: HashMap<OsString, OsString>,
    home: Option<PathBuf>,
    service_account: PathBuf,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let names = [
            "KUBECONFIG",
            "KUBERNETES_SERVICE_HOST",
            "KUBERNETES_SERVICE_PORT",
            "POD_NAMESPACE",
        ];
        let variable = |name: &str| Some((name.into(), std::env::var_os(name)?));
        Self {
            variables: names.into_iter().filter_map(variable).collect(),
            home: std::env::home_dir(),
            service_account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        }
    }

    pub(super) fn load(&self, path: Option<&Path>, context: Option<&str>) -> Result<Config, Error> {
        let paths = path.map_or_else(|| self.default_paths(), |path| vec![path.to_owned()]);
        let mut kubeconfig = Kubeconfig::default();
        for candidate in &paths {
            let added = match text::read(candidate) {
                Ok(text) => kubeconfig.add(candidate, &text),
                Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_none() => Ok(()),
                Err(error) => Err(error.to_string()),
            };
            added.map_err(|cause| invalid(format!("kubeconfig {candidate:?}: {cause}")))?;
        }

        let context = context.filter(|name| !name.is_empty());
        match context.or(kubeconfig.current_context()) {
            Some(name) => kubeconfig.select(name, self.pod_namespace()),
            None if self.in_pod() && path.is_none() => self.in_cluster(),
            None if kubeconfig.is_empty() => Err(invalid(format!(
                "no kubeconfig at {paths:?}, and this is not a pod; set KUBECONFIG"
            ))),
            None => Err(kubeconfig.no_context("current-context is not set")),
        }
    }

    pub(super) fn in_cluster(&self) -> Result<Config, Error> {
        let server = self.service_url().ok_or_else(|| {
            invalid("not in a pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
        })?;
        Ok(Config::new(server)
            .ca_file(self.service_account.join("ca.crt"))
            .token_file(self.service_account.join("token"))
            .namespace(self.pod_namespace().as_deref().unwrap_or("default")))
    }

    fn default_paths(&self) -> Vec<PathBuf> {
        match self.variable("KUBECONFIG") {
            Some(list) => std::env::split_paths(list)
                .filter(|path| !path.as_os_str().is_empty())
                .collect(),
            None => Vec::from_iter(self.home.as_ref().map(|home| home.join(".kube/config"))),
        }
    }

    fn service_url(&self) -> Option<String> {
        let host = self.variable("KUBERNETES_SERVICE_HOST")?.to_str()?;
        let port = self.variable("KUBERNETES_SERVICE_PORT")?.to_str()?;
        Some(if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        })
    }

    fn in_pod(&self) -> bool {
        self.service_url().is_some() && self.service_account.join("token").is_file()
    }

    fn pod_namespace(&self) -> Option<String> {
        if !self.in_pod() {
            return None;
        }
        let namespace = match self.variable("POD_NAMESPACE") {
            Some(name) => name.to_str()?.to_owned(),
            None => text::read(&self.service_account.join("namespace")).ok()?,
        };
        Some(namespace.trim().to_owned()).filter(|name| !name.is_empty())
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        let value = self.variables.get(std::ffi::OsStr::new(name))?;
        (!value.is_empty()).then_some(value)
    }
}
