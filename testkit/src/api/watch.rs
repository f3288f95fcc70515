//! Opens a watch: finds the revision that it starts from, and queues its initial objects and the
//! changes since. A [`Watcher`] then sends the events.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::Reply;
use super::accept::Accept;
use super::list::{forbidden_option, number, version};
use crate::fault::Effect;
use crate::filter::Filter;
use crate::resource::Resource;
use crate::state::State;
use crate::watcher::Watcher;
use crate::{Error, Quirk, Request, WatchList};

const DEFAULT_TIMEOUT_SECONDS: u32 = 30 * 60;

impl State {
    pub(super) fn watch(
        &self,
        resource: Arc<Resource>,
        request: &Request,
        accept: Accept,
        effect: Option<&Effect>,
    ) -> Result<Reply, Error> {
        let quirks = self.settings.quirks;
        let mode = match self.settings.watch_list {
            _ if quirks.is_aggregated() => WatchList::RefusedByStatus,
            _ if quirks.has(Quirk::OldEtcd) => WatchList::RefusedByEvent,
            mode => mode,
        };
        validate(request, mode)?;
        let filter = Filter::parse(&resource, request, self.settings.sharding)?;
        let wanted = version(request).map_err(Error::unclassified)?;
        let wanted = wanted.filter(|_| !quirks.has(Quirk::IgnoresVersions));
        let timeout = number::<u32>(request, "timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let timeout = Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
        let Ok(form) = accept.object_form() else {
            // The `Accept` header asks for a list type. kube-apiserver notices only when it encodes
            // the first event, after it has sent 200, so the body is just empty.
            return Ok(Reply::events(String::new()));
        };

        let bookmarks = request.flag("allowWatchBookmarks") == Some(true);
        let initial = request
            .flag("sendInitialEvents")
            .unwrap_or(matches!(wanted, None | Some(0)));
        // A plain watch from no version is a watch-list too, if it allows bookmarks.
        let watch_list = initial && bookmarks;
        if watch_list && mode == WatchList::RefusedByEvent {
            let message = "a watch stream was requested by the client but the required storage \
                           feature RequestWatchProgress is disabled";
            return Ok(Reply::error_event(&Error::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                message,
            )));
        }

        let floor = self.storage.floor(&resource.id).max(self.restarted_at);
        let start = match wanted {
            Some(wanted @ 1..) if !initial && wanted < floor => {
                let message = format!("too old resource version: {wanted} ({floor})");
                return Ok(Reply::error_event(&Error::expired(message)));
            }
            // Like kube-apiserver, this accepts a version that the server has not reached.
            Some(wanted @ 1..) if !initial => wanted,
            _ => self.not_older_than(&resource, wanted, effect)?,
        };

        let mut watcher = Watcher::new(
            Arc::clone(&resource),
            filter,
            form,
            start,
            timeout,
            bookmarks,
            quirks,
        );
        if let Some(Effect::LoseEvents(events)) = effect {
            watcher.losses = *events;
        }
        if initial {
            let objects =
                self.storage
                    .objects_at(&resource.id, start, &request.target.namespace, "");
            let ends = matches!(mode, WatchList::Supported | WatchList::Compressed);
            watcher.send_initial(objects, watch_list && ends);
        }
        self.storage
            .changes_after(&resource.id, start)
            .for_each(|change| watcher.replay(change));
        Ok(Reply {
            watcher: Some(watcher),
            compressible: watch_list && mode == WatchList::Compressed,
            ..Reply::events(String::new())
        })
    }
}

fn validate(request: &Request, mode: WatchList) -> Result<(), Error> {
    let asks = request.param("sendInitialEvents").is_some();
    let (option, why) = match (asks, request.text("resourceVersionMatch")) {
        (false, "") => return Ok(()),
        (false, _) => (
            "resourceVersionMatch",
            "is forbidden for watch unless sendInitialEvents is provided",
        ),
        (true, "NotOlderThan") if mode == WatchList::RefusedByStatus => (
            "sendInitialEvents",
            "is forbidden for watch unless the WatchList feature gate is enabled",
        ),
        (true, "NotOlderThan") => return Ok(()),
        (true, _) => (
            "resourceVersionMatch",
            "must be NotOlderThan with sendInitialEvents",
        ),
    };
    Err(forbidden_option(option, why))
}
