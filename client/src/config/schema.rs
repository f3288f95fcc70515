//! The fields of a kubeconfig that matter to a client. Any of them may be absent or null.
//!
//! Nothing here is `Debug`, since much of it is secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Document {
    pub(super) kind: Text,
    pub(super) current_context: Text,
    pub(super) clusters: Items<Entry>,
    pub(super) users: Items<Entry>,
    pub(super) contexts: Items<Entry>,
}

/// An item of `clusters`, `contexts` or `users`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub(super) name: Text,
    pub(super) cluster: Option<Cluster>,
    pub(super) user: Option<User>,
    pub(super) context: Option<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub(super) cluster: Text,
    pub(super) user: Text,
    pub(super) namespace: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: Text,
    pub(super) tls_server_name: Text,
    pub(super) insecure_skip_tls_verify: Option<bool>,
    pub(super) certificate_authority: Text,
    pub(super) certificate_authority_data: Text,
    pub(super) proxy_url: Text,
    pub(super) disable_compression: Option<bool>,
    pub(super) extensions: Items<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub(super) name: Text,
    pub(super) extension: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) client_certificate: Text,
    pub(super) client_certificate_data: Text,
    pub(super) client_key: Text,
    pub(super) client_key_data: Text,
    pub(super) token: Text,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Text,
    pub(super) username: Text,
    pub(super) password: Text,
    #[serde(rename = "as")]
    pub(super) as_user: Text,
    pub(super) as_uid: Text,
    pub(super) as_groups: Items<Text>,
    pub(super) as_user_extra: Option<BTreeMap<String, Items<Text>>>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub(super) name: Text,
    pub(super) config: Option<ProviderConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct ProviderConfig {
    pub(super) id_token: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: Text,
    pub(super) command: Text,
    pub(super) args: Items<Text>,
    pub(super) env: Items<Variable>,
    pub(super) install_hint: Text,
    pub(super) provide_cluster_info: Option<bool>,
    pub(super) interactive_mode: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: Text,
    pub(super) value: Text,
}

/// A string, where absent, null and empty mean the same.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Text(Option<String>);

impl Text {
    pub(super) fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub(super) fn or_empty(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

/// A list, where null is empty and a null item is a blank one.
#[derive(Default)]
pub(super) struct Items<T>(pub(super) Vec<T>);

impl Items<Text> {
    pub(super) fn to_strings(&self) -> Vec<String> {
        self.0.iter().map(|text| text.or_empty().into()).collect()
    }
}

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Option::<Vec<Option<T>>>::deserialize(deserializer)?.unwrap_or_default();
        Ok(Self(
            items.into_iter().map(Option::unwrap_or_default).collect(),
        ))
    }
}
