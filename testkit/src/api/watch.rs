//! Opening a watch: where it starts, and what it is owed from before.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::accept::Accept;
use super::list::{forbidden_option, number, version};
use super::{Filter, Reply};
use crate::fault::Effect;
use crate::resource::Resource;
use crate::state::State;
use crate::watcher::Watcher;
use crate::{Error, Request, WatchList};

const DEFAULT_TIMEOUT_SECONDS: u32 = 30 * 60;

impl State {
    pub(super) fn watch(
        &self,
        resource: Arc<Resource>,
        request: &Request,
        accept: Accept,
        effect: Option<&Effect>,
    ) -> Result<Reply, Error> {
        let mode = self.settings.watch_list;
        validate(request, mode)?;
        let filter = Filter::parse(&resource, request, self.settings.sharding)?;
        let wanted = version(request).map_err(Error::unclassified)?;
        let timeout = number::<u32>(request, "timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let timeout = Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
        let Ok(form) = accept.object_form() else {
            // kube-apiserver finds out when it encodes the first event, too late to say so.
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
            // This may lie in the future: nothing checks.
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
        );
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
