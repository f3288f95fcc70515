//! Parses the YAML of kubeconfigs and exec plugins in bounded time and memory. Errors never quote a
//! value, since it may be a secret.

use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Error, Options};

/// JSON is YAML, so this reads both. As in kubectl, only the first document is read, and the last
/// of two equal keys wins. An empty text gives `None`.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>, String> {
    let mut first = None;
    let whole = serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
        first = Some(serde_path_to_error::deserialize::<_, Option<T>>(yaml));
        Ok(())
    });
    match (first, whole) {
        (Some(Err(error)), _) if error.path().iter().len() == 0 => {
            Err(describe(error.inner(), text))
        }
        (Some(Err(error)), _) => Err(format!(
            "{}: {}",
            error.path(),
            describe(error.inner(), text)
        )),
        (_, Err(error)) if !matches!(error, Error::MultipleDocuments { .. }) => {
            Err(describe(&error, text))
        }
        (first, _) => Ok(first.and_then(Result::ok).flatten()),
    }
}

fn options() -> Options {
    let mut options = Options::default();
    options.with_snippet = false;
    options.emit_comments = false;
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.alias_limits.max_total_replayed_events = 100_000;
    if let Some(budget) = &mut options.budget {
        budget.max_total_scalar_bytes = 32 << 20;
        // Hundreds of clusters may share one CA through an alias, so allow any ratio. The limits
        // above already bound the expansion.
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}

fn describe(error: &Error, text: &str) -> String {
    let cause = match error {
        Error::AliasError { error, .. } => return describe(error, text),
        // These messages are fixed phrases of the YAML scanner, and quote nothing from the file.
        Error::ExternalMessage { msg, .. } => format!("invalid YAML: {msg}"),
        Error::Unexpected { expected, .. } => format!("expected {expected}"),
        Error::InvalidScalar { ty, .. } => format!("expected {ty}"),
        Error::UnknownAnchor { .. } => "an alias without an anchor".into(),
        Error::Eof { .. } => "the file ends too early".into(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "too large or too deep, once aliases are expanded".into()
        }
        _ => "not a value that this field can have".into(),
    };
    let Some(at) = error.location() else {
        return cause;
    };
    let index = usize::try_from(at.line().saturating_sub(1)).unwrap_or(usize::MAX);
    let hint = match text.lines().nth(index).unwrap_or_default() {
        line if line.contains('\u{a0}') => {
            "; the line has a no-break space, which is no space to YAML"
        }
        line if line.trim_start().starts_with("//") => "; a comment begins with #",
        _ => "",
    };
    format!("{cause} (line {}, column {}){hint}", at.line(), at.column())
}
