//! Merges kubeconfig files, and turns one context into a `Config`.
//!
//! Only the chosen context, its cluster and its user are checked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::{Value, json};

use super::schema::{AuthProvider, Cluster, Document, Entry, Exec, Text, User};
use super::{Auth, Config, Impersonation, Input, Interaction, Plugin, Trust, invalid, oidc, yaml};
use crate::Error;

/// The kubeconfig files, in order of precedence. The first file that defines a given context,
/// cluster or user wins, and so does the first that sets a current context.
#[derive(Default)]
pub(super) struct Kubeconfig {
    files: Vec<(PathBuf, Document)>,
}

impl Kubeconfig {
    pub(super) fn add(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let document: Document = yaml::parse(text)?.unwrap_or_default();
        if document.kind.get().is_some_and(|kind| kind != "Config") {
            return Err("kind is not Config, so this is not a kubeconfig".into());
        }
        self.files.push((path.to_owned(), document));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn current_context(&self) -> Option<&str> {
        let mut documents = self.files.iter().map(|(_, document)| document);
        documents.find_map(|document| document.current_context.get())
    }

    /// Makes the `Config` of the context `name`. `namespace` is used if the context names none.
    pub(super) fn select(&self, name: &str, namespace: Option<String>) -> Result<Config, Error> {
        let (place, entry) = self
            .find("context", name, |document| &document.contexts.0)?
            .ok_or_else(|| self.no_context(&format!("there is no context {name:?}")))?;
        let blank = Default::default();
        let context = entry.context.as_ref().unwrap_or(&blank);

        let name = context.cluster.or_empty();
        let (cluster_place, entry) = self
            .find("cluster", name, |document| &document.clusters.0)?
            .ok_or_else(|| place.error("cluster", &format!("there is no cluster {name:?}")))?;
        let blank = Default::default();
        let cluster = entry.cluster.as_ref().unwrap_or(&blank);
        let mut config = connection(&cluster_place, cluster)?;
        if let Some(namespace) = context.namespace.get().or(namespace.as_deref()) {
            config.namespace = namespace.to_owned();
        }

        let name = context.user.or_empty();
        match self.find("user", name, |document| &document.users.0)? {
            Some((
                place,
                Entry {
                    user: Some(user), ..
                },
            )) => {
                config.impersonation = impersonation(&place, user)?;
                // Like kubectl, never send a kubeconfig's credentials in the clear.
                if !config.server.to_ascii_lowercase().starts_with("http://") {
                    sign_in(&mut config, &place, user, cluster)?;
                }
            }
            None if !name.is_empty() => {
                tracing::warn!(user = ?name, "no such kubeconfig user; connecting anonymously");
            }
            _ => {}
        }
        Ok(config)
    }

    /// An error that lists the contexts to choose from.
    pub(super) fn no_context(&self, problem: &str) -> Error {
        let paths: Vec<_> = self.files.iter().map(|(path, _)| path).collect();
        let entries = self.files.iter().flat_map(|(_, file)| &file.contexts.0);
        let names: BTreeSet<_> = entries.filter_map(|entry| entry.name.get()).collect();
        if names.is_empty() {
            return invalid(format!(
                "kubeconfig {paths:?}: {problem}; no context is defined"
            ));
        }
        let some: Vec<_> = names.iter().take(20).collect();
        let more = if names.len() > some.len() {
            " and more"
        } else {
            ""
        };
        invalid(format!(
            "kubeconfig {paths:?}: {problem}; the contexts are {some:?}{more}"
        ))
    }

    fn find(
        &self,
        what: &str,
        name: &str,
        list: fn(&Document) -> &Vec<Entry>,
    ) -> Result<Option<(Place<'_>, &Entry)>, Error> {
        for (path, document) in &self.files {
            let mut named = list(document).iter().filter(|e| e.name.or_empty() == name);
            let Some(entry) = named.next() else { continue };
            let place = Place {
                name: format!("kubeconfig {path:?}: {what} {name:?}"),
                directory: path.parent().unwrap_or(path),
            };
            return match named.next() {
                None => Ok(Some((place, entry))),
                Some(_) => Err(place.error("name", "two entries have it; rename or remove one")),
            };
        }
        Ok(None)
    }
}

/// Where a kubeconfig entry came from: a description for errors, and the directory that its
/// relative paths start from.
struct Place<'a> {
    name: String,
    directory: &'a Path,
}

impl Place<'_> {
    fn field(&self, field: &str) -> String {
        format!("{}: {field}", self.name)
    }

    fn error(&self, field: &str, cause: &str) -> Error {
        invalid(cause).context(self.field(field))
    }

    fn file(&self, field: &str, path: &str) -> Input {
        Input::file(self.field(field), self.directory.join(path))
    }

    /// Reads a setting that is given either as a path in `field`, or as base64 in `field-data`.
    fn pem(&self, field: &str, path: &Text, data: &Text) -> Result<Option<Input>, Error> {
        let data_field = format!("{field}-data");
        match (path.get(), data.get()) {
            (None, None) => Ok(None),
            (Some(path), None) => Ok(Some(self.file(field, path))),
            (None, Some(data)) => {
                let bytes = unbase64(data).map_err(|cause| self.error(&data_field, cause))?;
                Ok(Some(Input::inline(self.field(&data_field), bytes)))
            }
            _ => Err(self.error(field, &format!("{data_field} is set too; remove one"))),
        }
    }
}

fn unbase64(data: &str) -> Result<Vec<u8>, &'static str> {
    let joined: String = data.split_whitespace().collect();
    match joined.as_str() {
        "DATA+OMITTED" | "REDACTED" => Err("a placeholder; use `kubectl config view --raw`"),
        _ if joined.starts_with("-----") => Err("plain PEM; encode it in base64"),
        _ => (STANDARD_NO_PAD.decode(joined.trim_end_matches('='))).map_err(|_| "invalid base64"),
    }
}

fn connection(place: &Place<'_>, cluster: &Cluster) -> Result<Config, Error> {
    let server = (cluster.server.get()).ok_or_else(|| place.error("server", "missing"))?;
    let ca = place.pem(
        "certificate-authority",
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
    )?;
    let trust = match (ca, cluster.insecure_skip_tls_verify.unwrap_or_default()) {
        (None, false) => Trust::System,
        (None, true) => Trust::Anyone,
        (Some(ca), false) => Trust::Ca(ca),
        (Some(_), true) => {
            let cause = "a certificate authority is set too; remove one";
            return Err(place.error("insecure-skip-tls-verify", cause));
        }
    };
    let scheme = match trust {
        _ if server.contains("://") => "",
        Trust::System => "http://",
        _ => "https://",
    };
    Ok(Config {
        origin: Some(place.name.clone()),
        trust,
        tls_server_name: cluster.tls_server_name.get().map(String::from),
        proxy_url: cluster.proxy_url.get().map(String::from),
        compression: !cluster.disable_compression.unwrap_or_default(),
        ..Config::new(format!("{scheme}{}", server.trim()))
    })
}

fn impersonation(place: &Place<'_>, user: &User) -> Result<Option<Impersonation>, Error> {
    let extra = user.as_user_extra.iter().flatten();
    let other = Impersonation {
        user: user.as_user.or_empty().to_owned(),
        uid: user.as_uid.get().map(String::from),
        groups: user.as_groups.to_strings(),
        extra: extra
            .map(|(key, values)| (key.clone(), values.to_strings()))
            .collect(),
    };
    if !other.user.is_empty() {
        Ok(Some(other))
    } else if other.uid.is_none() && other.groups.is_empty() && other.extra.is_empty() {
        Ok(None)
    } else {
        Err(place.error(
            "as",
            "missing, but as-uid, as-groups and as-user-extra need it",
        ))
    }
}

fn sign_in(
    config: &mut Config,
    place: &Place<'_>,
    user: &User,
    cluster: &Cluster,
) -> Result<(), Error> {
    let provider = user.auth_provider.as_ref();
    if let Some(provider) = provider.filter(|provider| provider.name.get() != Some("oidc")) {
        let replacement = match provider.name.or_empty() {
            "gcp" => {
                "gke-gcloud-auth-plugin, by running `gcloud container clusters get-credentials`"
            }
            "azure" => "kubelogin, by running `kubelogin convert-kubeconfig`",
            "openstack" => "client-keystone-auth",
            _ => "that your provider offers",
        };
        let cause = format!("not supported; switch to the exec plugin {replacement}");
        return Err(place.error("auth-provider", &cause));
    }

    let (path, data) = (&user.client_certificate, &user.client_certificate_data);
    if let Some(certificate) = place.pem("client-certificate", path, data)? {
        let key = place
            .pem("client-key", &user.client_key, &user.client_key_data)?
            .ok_or_else(|| place.error("client-key", "missing, but there is a certificate"))?;
        config.identity = Some((certificate, key));
    }

    let has_password = user.username.get().or(user.password.get()).is_some();
    config.auth = match (user.token_file.get(), user.token.get(), &user.exec) {
        (Some(_), ..) | (_, Some(_), _) if has_password => {
            return Err(place.error("username", "a token is set too; remove one"));
        }
        (Some(path), token, _) => Auth::Token {
            source: place.file("tokenFile", path),
            fallback: token.map(String::from),
        },
        (None, Some(token), _) => Auth::Token {
            source: Input::inline(place.field("token"), token),
            fallback: None,
        },
        _ if has_password => Auth::Basic(
            user.username.or_empty().into(),
            user.password.or_empty().into(),
        ),
        _ if let Some(provider) = provider => id_token(place, provider)?,
        (.., Some(exec)) if config.identity.is_none() => {
            let wanted = exec.provide_cluster_info.unwrap_or_default();
            let cluster = wanted.then(|| cluster_info(config, cluster)).transpose()?;
            Auth::Exec(plugin(place, exec, cluster)?)
        }
        _ => Auth::Anonymous,
    };
    Ok(())
}

fn id_token(place: &Place<'_>, provider: &AuthProvider) -> Result<Auth, Error> {
    const FIELD: &str = "auth-provider.config.id-token";
    let token = provider.config.as_ref().and_then(|c| c.id_token.get());
    let token = token.ok_or_else(|| place.error(FIELD, &format!("missing; {}", oidc::RENEWAL)))?;
    let source = Input::inline(place.field(FIELD), token);
    Ok(Auth::IdToken(source, oidc::expiry(token)))
}

fn plugin(place: &Place<'_>, exec: &Exec, cluster: Option<Value>) -> Result<Plugin, Error> {
    let api_version = exec.api_version.or_empty();
    let version = api_version.strip_prefix("client.authentication.k8s.io/");
    if !matches!(version, Some("v1" | "v1beta1")) {
        let cause = format!(
            "{api_version:?} is not client.authentication.k8s.io/v1 or v1beta1; \
             update the tool that wrote this file, and run it again"
        );
        return Err(place.error("exec.apiVersion", &cause));
    }
    let interaction = match exec.interactive_mode.get() {
        Some("Never") => Interaction::Never,
        Some("IfAvailable") | None => Interaction::IfAvailable,
        Some("Always") => Interaction::Always,
        Some(_) => {
            return Err(place.error("exec.interactiveMode", "not Never, IfAvailable or Always"));
        }
    };
    let command = (exec.command.get()).ok_or_else(|| place.error("exec.command", "missing"))?;
    // A bare name is looked up in PATH.
    let command = if command.contains(std::path::is_separator) {
        let path = place.directory.join(command);
        std::path::absolute(&path).unwrap_or(path)
    } else {
        command.into()
    };
    let env = exec.env.0.iter().map(|variable| match variable.name.get() {
        Some(name) => Ok((name.to_owned(), variable.value.or_empty().to_owned())),
        None => Err(place.error("exec.env", "a variable has no name")),
    });
    Ok(Plugin {
        api_version: api_version.to_owned(),
        command,
        args: exec.args.to_strings(),
        env: env.collect::<Result<_, _>>()?,
        install_hint: exec.install_hint.get().map(String::from),
        interaction,
        cluster,
    })
}

/// The description of the cluster that a plugin gets if it has `provideClusterInfo`.
fn cluster_info(config: &Config, cluster: &Cluster) -> Result<Value, Error> {
    let ca = match &config.trust {
        Trust::Ca(source) => Some(source.read(|pem| Ok(STANDARD.encode(pem)))?),
        Trust::System | Trust::Anyone => None,
    };
    let mut extensions = cluster.extensions.0.iter();
    let own = extensions.find(|e| e.name.or_empty() == "client.authentication.k8s.io/exec");
    let optional = [
        ("tls-server-name", json!(config.tls_server_name)),
        (
            "insecure-skip-tls-verify",
            json!(cluster.insecure_skip_tls_verify),
        ),
        ("certificate-authority-data", json!(ca)),
        ("proxy-url", json!(config.proxy_url)),
        ("disable-compression", json!(cluster.disable_compression)),
    ];
    let mut info = json!({"server": config.server, "config": own.map(|own| &own.extension)});
    for (key, value) in optional {
        if !matches!(value, Value::Null | Value::Bool(false)) {
            info[key] = value;
        }
    }
    Ok(info)
}
