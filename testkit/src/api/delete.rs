//! Deleting: preconditions, finalizers and the grace period of pods.

use std::sync::Arc;

use serde_json::Value;

use super::write::finalizers;
use crate::Error;
use crate::json::text;
use crate::object::Object;
use crate::options::{
    DeleteOptions, FOREGROUND, ORPHAN, Preconditions, Write, advance_generation, check_precondition,
};
use crate::resource::{CRDS, PODS};
use crate::state::State;

const DEFAULT_GRACE_SECONDS: u32 = 30;

pub(crate) struct Deleted {
    /// As the last event showed it.
    pub(crate) object: Arc<Object>,
    /// Whether it was removed, rather than marked.
    pub(crate) gone: bool,
}

impl State {
    pub(crate) fn delete(
        &mut self,
        write: &Write,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<Deleted, Error> {
        let dry_run = options.dry_run.as_ref().is_some_and(|all| !all.is_empty());
        let write = &Write {
            dry_run,
            ..write.clone()
        };
        let resource = &*write.resource;
        let mut object = self.existing(write, name)?;
        if let Some(Preconditions {
            uid,
            resource_version,
        }) = &options.preconditions
        {
            check_precondition(resource, name, "UID", uid.as_deref(), &object.uid)?;
            let version = object.revision.to_string();
            check_precondition(
                resource,
                name,
                "ResourceVersion",
                resource_version.as_deref(),
                &version,
            )?;
        }

        let old = object.value(resource);
        let mut value = old.clone();
        add_propagation_finalizer(&mut value, options)?;
        let has_content = self.has_content(resource, name);
        if has_content {
            value["status"]["phase"] = "Terminating".into();
        }
        let held = has_content || !finalizers(&value).is_empty();
        let mut grace = if resource.id == PODS {
            pod_grace(&value, options)
        } else {
            0
        };
        if held || resource.id == PODS {
            let meta = &mut value["metadata"];
            let earlier = meta
                .get("deletionGracePeriodSeconds")
                .and_then(Value::as_u64);
            if earlier.is_none() {
                advance_generation(meta);
            }
            match earlier {
                // A second delete can only shorten the wait.
                Some(earlier) if earlier <= grace.into() => grace = earlier as u32,
                _ => {
                    meta["deletionTimestamp"] = self.timestamp(grace).into();
                    meta["deletionGracePeriodSeconds"] = grace.into();
                }
            }
            object = self.store(write, Some((&object, &old)), value)?;
        }
        if held || grace > 0 {
            return Ok(Deleted {
                object,
                gone: false,
            });
        }
        self.remove(write, &object);
        if !write.dry_run {
            object = Arc::new(object.at(resource, self.storage.revision));
        }
        Ok(Deleted { object, gone: true })
    }

    pub(crate) fn remove(&mut self, write: &Write, object: &Object) {
        if write.dry_run {
            return;
        }
        if write.resource.id == CRDS {
            self.undefine(&object.name);
        }
        self.commit(&write.resource.id, object.key(), None);
    }
}

/// Only a pod that runs on a node has anything to wait for.
fn pod_grace(pod: &Value, options: &DeleteOptions) -> u32 {
    let finished = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    if finished || text(&pod["spec"]["nodeName"]).is_empty() {
        return 0;
    }
    let own = pod["spec"]["terminationGracePeriodSeconds"]
        .as_u64()
        .and_then(|s| s.try_into().ok());
    options
        .grace_period_seconds
        .or(own)
        .unwrap_or(DEFAULT_GRACE_SECONDS)
}

/// Adds the finalizer that the propagation policy calls for. The garbage collector removes it, so
/// while that is switched off the test must.
fn add_propagation_finalizer(object: &mut Value, options: &DeleteOptions) -> Result<(), Error> {
    let finalizer: Value = match options.propagation_policy.as_deref() {
        None | Some("Background") => return Ok(()),
        Some("Foreground") => FOREGROUND.into(),
        Some("Orphan") => ORPHAN.into(),
        Some(_) => {
            let why = "Unsupported value: use Foreground, Background or Orphan";
            return Err(Error::invalid(
                "DeleteOptions.meta.k8s.io",
                "",
                "propagationPolicy",
                why,
            ));
        }
    };
    if !finalizers(object).contains(&finalizer) {
        object["metadata"]["finalizers"] = [finalizers(object), &[finalizer]].concat().into();
    }
    Ok(())
}
