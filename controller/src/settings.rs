//! The options that can be read from a file, so that whoever deploys a manager can change them
//! without a new build. The manager applies them when it starts to run.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de};

use crate::{Error, ErrorKind};

/// A manager's settings, as a file holds them. See [`Manager::settings`](crate::Manager::settings).
///
/// Every field is optional, and one that is given replaces what the program has set. An unknown
/// field or controller is an error. It is a serde struct, so it can be part of a file of your own.
///
/// ```yaml
/// enable: ["*", "-legacy"]
/// controllers:
///   website: {workers: 8, resync: 1h30m}
/// leaderElection: {leaseDuration: 60s, renewDeadline: 40s, retryPeriod: 5s}
/// namespaces: [shop, blog]
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[doc(alias = "ComponentConfig")]
pub struct Settings {
    pub(crate) enable: Option<Vec<String>>,
    pub(crate) controllers: Option<BTreeMap<String, Option<ControllerSettings>>>,
    pub(crate) leader_election: Option<ElectionSettings>,
    pub(crate) namespaces: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ControllerSettings {
    pub(crate) workers: Option<u16>,
    pub(crate) resync: Option<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ElectionSettings {
    pub(crate) lease_duration: Option<Period>,
    pub(crate) renew_deadline: Option<Period>,
    pub(crate) retry_period: Option<Period>,
}

/// A duration as Go writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Period(pub(crate) Duration);

impl Settings {
    /// Reads a file of YAML or JSON. An empty one changes nothing.
    #[cfg(feature = "settings-file")]
    pub fn from_file(path: impl AsRef<std::path::Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let failed =
            |cause: String| Error::new(ErrorKind::Config, format!("settings {path:?}: {cause}"));
        let mut file = std::fs::File::open(path).map_err(|error| failed(error.to_string()))?;
        let mut options = serde_saphyr::Options::default();
        options.with_snippet = false;
        // Empty documents, such as the one after a last `---`, are skipped.
        let documents = serde_saphyr::read_with_options::<_, Self>(&mut file, options);
        let documents: Result<Vec<_>, _> = documents.take(2).collect();
        let mut documents = documents.map_err(|error| match error {
            // Its own text is only "IO error", also for a wrong encoding.
            serde_saphyr::Error::IOError { cause } => failed(cause.to_string()),
            error => failed(error.to_string()),
        })?;
        if documents.len() > 1 {
            return Err(failed(
                "it has several documents; remove the `---` between them".into(),
            ));
        }
        Ok(documents.pop().unwrap_or_default())
    }

    pub(crate) fn of_controller(&self, name: &str) -> Option<&ControllerSettings> {
        self.controllers.as_ref()?.get(name)?.as_ref()
    }

    /// Checks the settings against the manager's controllers, and whether it has leader election.
    pub(crate) fn check(&self, controllers: &[&str], elects: bool) -> Result<(), Error> {
        let mut names = self.controllers.iter().flat_map(BTreeMap::keys);
        let problem = match names.find(|name| !controllers.contains(&name.as_str())) {
            Some(name) => format!("no controller is named {name:?}; there are {controllers:?}"),
            None if self.leader_election.is_some() && !elects => {
                "leaderElection is set, but this manager has no leader election".into()
            }
            None if (self.enable.as_ref())
                .is_some_and(|words| words.iter().all(|w| w.trim().starts_with('-'))) =>
            {
                r#"enable turns no controller on; add "*" for those that are on by default"#.into()
            }
            None => return Ok(()),
        };
        Err(Error::new(
            ErrorKind::Config,
            format!("settings: {problem}"),
        ))
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let period = match text.as_str() {
            "0" => Some(Duration::ZERO),
            _ => (text.parse::<SignedDuration>().ok()).and_then(|period| period.try_into().ok()),
        };
        let expected = &"a duration with its unit, such as 15s or 1h30m";
        (period.map(Self))
            .ok_or_else(|| de::Error::invalid_value(de::Unexpected::Str(&text), expected))
    }
}
