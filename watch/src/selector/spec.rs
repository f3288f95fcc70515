//! Label selectors as objects hold them: `matchLabels` and `matchExpressions`.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::label::{LabelSelector, Requirement, Test};
use crate::error::redact;
use crate::model::names::{is_qualified, is_unqualified};
use crate::record::record;
use crate::{Error, ErrorKind};

// Strict, since a misspelt key or a Service's plain map would otherwise select everything.
record! {
    struct Spec strict {
        labels: BTreeMap<String, String> = "matchLabels",
        expressions: Vec<Expression> = "matchExpressions",
    }

    struct Expression strict {
        key: String = "key",
        operator: String = "operator",
        values: Vec<String> = "values",
    }
}

impl LabelSelector {
    /// Converts anything that serializes as `matchLabels` and `matchExpressions`, such as
    /// k8s-openapi's `LabelSelector` or a `serde_json::Value`. `None` and `null` select
    /// [`nothing`](Self::nothing), and an empty structure selects everything.
    ///
    /// It fails for a key, a value or an operator that the server would refuse in a Deployment. So no
    /// text in the structure can add a requirement.
    ///
    /// ```
    /// use kinformer_watch::LabelSelector;
    /// use serde_json::json;
    ///
    /// let selector = LabelSelector::from_spec(&json!({
    ///     "matchLabels": {"app": "web"},
    ///     "matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}],
    /// }))?;
    /// assert_eq!(selector.to_string(), "app=web,!canary");
    /// assert!(LabelSelector::from_spec(&json!({"matchLabels": {"app": "a,!b"}})).is_err());
    /// # Ok::<(), kinformer_watch::Error>(())
    /// ```
    #[doc(alias = "LabelSelectorAsSelector")]
    pub fn from_spec(spec: &impl Serialize) -> Result<Self, Error> {
        let spec = serde_json::to_value(spec).and_then(Deserialize::deserialize);
        Self::validate(spec.map_err(|error| invalid(redact(&error.to_string())))?)
    }

    fn validate(spec: Option<Spec>) -> Result<Self, Error> {
        let Some(spec) = spec else {
            return Ok(Self::nothing());
        };
        let labels = spec.labels.into_iter().flatten().map(|(key, value)| {
            requirement(key.clone(), "In", vec![value])
                .map_err(|cause| invalid(format_args!("in matchLabels.{key}, {cause}")))
        });
        let expressions = spec.expressions.into_iter().flatten().enumerate();
        let expressions = expressions.map(|(at, expression)| {
            requirement(
                expression.key.unwrap_or_default(),
                &expression.operator.unwrap_or_default(),
                expression.values.unwrap_or_default(),
            )
            .map_err(|cause| invalid(format_args!("in matchExpressions[{at}], {cause}")))
        });
        let requirements: Result<_, _> = labels.chain(expressions).collect();
        requirements.map(Self::new)
    }
}

/// Reads `matchLabels` and `matchExpressions`, as [`from_spec`](Self::from_spec) does. A field of
/// this type that is absent selects nothing. Do not mark it `#[serde(default)]`: the default selects
/// everything.
impl<'de> Deserialize<'de> for LabelSelector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::validate(Option::deserialize(from)?).map_err(de::Error::custom)
    }
}

fn requirement(
    key: String,
    operator: &str,
    mut values: Vec<String>,
) -> Result<Requirement, &'static str> {
    if !is_qualified(&key) {
        return Err("expected a key such as app or example.com/tier");
    }
    if !(values.iter()).all(|value| value.is_empty() || is_unqualified(value)) {
        return Err("expected a value of up to 63 letters, digits and inner '-', '_', '.'");
    }
    values.sort();
    values.dedup();
    let test = match (operator, values.is_empty()) {
        ("In", false) => Test::In(values),
        ("NotIn", false) => Test::NotIn(values),
        ("Exists", true) => Test::Exists,
        ("DoesNotExist", true) => Test::Absent,
        ("In" | "NotIn", true) => return Err("expected values for In or NotIn"),
        ("Exists" | "DoesNotExist", false) => {
            return Err("expected no values for Exists or DoesNotExist");
        }
        _ => return Err("expected the operator In, NotIn, Exists or DoesNotExist"),
    };
    Ok(Requirement { key, test })
}

fn invalid(cause: impl Display) -> Error {
    let message = format_args!("invalid label selector: {cause}");
    Error::new(ErrorKind::InvalidSelector, message)
}
