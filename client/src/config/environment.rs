//! Finds the configuration: kubeconfig files first, then the pod's service account.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::kubeconfig::Kubeconfig;
use super::{Config, invalid, text};
use crate::Error;

impl Config {
    /// Loads the configuration that kubectl would use here: the files in `KUBECONFIG`, or else
    /// `~/.kube/config`, or, if those choose no context, the pod's service account.
    ///
    /// In a `KUBECONFIG` list, the first file that has a name or a `current-context` wins, and
    /// missing files are skipped. A path is relative to the file that names it. The default
    /// namespace is the context's, or else the pod's, or else `default`.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_kubeconfig(None, None)
    }

    /// Loads the configuration that kubectl would use with `--kubeconfig path --context context`.
    /// `None` leaves a flag out. With a `path`, the pod's service account is never used.
    pub fn from_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<Self, Error> {
        Environment::of_process().load(path, context)
    }

    /// The service account of the pod that this process runs in.
    #[doc(alias = "InClusterConfig")]
    pub fn in_cluster() -> Result<Self, Error> {
        Environment::of_process().in_cluster()
    }
}

/// The parts of the process's environment that decide which configuration is loaded. Tests supply
/// their own.
struct Environment {
    variables: HashMap<OsString, OsString>,
    home: Option<PathBuf>,
    service_account: PathBuf,
}

impl Environment {
    fn of_process() -> Self {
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

    fn load(&self, path: Option<&Path>, context: Option<&str>) -> Result<Config, Error> {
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

    fn in_cluster(&self) -> Result<Config, Error> {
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

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;
    use crate::config::{Auth, Trust};

    const POD: [(&str, &str); 2] = [
        ("KUBERNETES_SERVICE_HOST", "2001:db8::1"),
        ("KUBERNETES_SERVICE_PORT", "443"),
    ];

    /// One folder is both the home and the service account's.
    fn scene(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (Environment, TempDir) {
        let dir = TempDir::new().unwrap();
        for (name, content) in files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let environment = Environment {
            variables: variables
                .iter()
                .map(|(k, v)| (k.into(), v.into()))
                .collect(),
            home: Some(dir.path().into()),
            service_account: dir.path().into(),
        };
        (environment, dir)
    }

    fn token(config: &Config) -> String {
        let Auth::Token { source, .. } = &config.auth else {
            return "none".into();
        };
        source.read(|token| Ok(token.into())).unwrap()
    }

    #[test]
    fn the_first_file_with_a_name_wins_and_anchors_its_paths() {
        let first = "clusters: null
contexts: [{name: x, context: {cluster: c, user: u}}, {name: lone, context: {cluster: c}}]";
        let second = "current-context: x
clusters: [{name: c, cluster: {server: 'https://second'}}]
users: [{name: u, user: {tokenFile: token}}]
contexts: [{name: x, context: {cluster: c, namespace: lost}}]";
        let third = "current-context: lone\nclusters: [{name: c, cluster: {server: third}}]";
        let files = [
            ("a", first),
            ("empty", ""),
            ("b/b", second),
            ("b/token", "t"),
            ("c", third),
        ];
        let (mut environment, dir) = scene(&files, &[]);
        let list = ["a", "", "absent", "empty", "b/b", "c"].map(|name| match name {
            "" => PathBuf::new(),
            _ => dir.path().join(name),
        });
        let list = std::env::join_paths(list).unwrap();
        environment.variables.insert("KUBECONFIG".into(), list);

        let config = environment.load(None, None).unwrap();
        assert_eq!(
            [&config.server, &config.namespace, &token(&config)],
            ["https://second", "default", "t"]
        );
        assert_eq!(
            token(&environment.load(None, Some("lone")).unwrap()),
            "none"
        );
        assert!(
            environment
                .load(Some(&dir.path().join("absent")), None)
                .is_err()
        );
    }

    #[test]
    fn a_pod_uses_its_service_account() {
        let files = [("token", "t"), ("ca.crt", "ca"), ("namespace", "shop\n")];
        let (environment, _dir) = scene(&files, &POD);
        let config = environment.load(None, None).unwrap();
        let expected = ["https://[2001:db8::1]:443", "shop", "t"];
        assert_eq!(
            [&config.server, &config.namespace, &token(&config)],
            expected
        );
        assert!(matches!(config.trust, Trust::Ca(ca) if ca.read(|pem| Ok(pem == "ca")).unwrap()));
        assert!(environment.load(None, Some("absent")).is_err());

        let error = scene(&files, &[]).0.load(None, None).unwrap_err();
        assert!(error.to_string().contains("this is not a pod"), "{error}");
    }

    #[test]
    fn in_a_pod_a_kubeconfig_comes_first_and_a_broken_one_is_not_passed_over() {
        let home = "current-context: x
clusters: [{name: c, cluster: {server: 'https://home'}}]
contexts: [{name: x, context: {cluster: c}}]";
        let variables = [POD[0], POD[1], ("POD_NAMESPACE", "mine")];
        let (environment, dir) = scene(&[("token", "t"), (".kube/config", home)], &variables);
        let config = environment.load(None, None).unwrap();
        assert_eq!(
            [&config.server, &config.namespace],
            ["https://home", "mine"]
        );

        fs::write(dir.path().join(".kube/config"), "[").unwrap();
        assert!(environment.load(None, None).is_err());
    }
}
