//! One open watch: the queue of events that it has yet to send, its bookmarks and its timeout. Each
//! write is offered to it, and its [`Stream`](crate::stream::Stream) takes lines from it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::filter::Filter;
use crate::object::{Form, Object, PARTIAL_HEAD};
use crate::quirk::Quirks;
use crate::resource::Resource;
use crate::storage::Change;
use crate::{Error, Quirk};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);
const NEVER: Duration = Duration::from_hours(24 * 365);

pub(crate) struct Watcher {
    pub(crate) resource: Arc<Resource>,
    filter: Filter,
    form: Form,
    /// Changes up to this revision are not sent, even if they are still to come.
    start: u64,
    /// Each event has the time of its change, unless it is exempt from the watch delay.
    queue: VecDeque<(Option<Instant>, Event)>,
    /// How many events at the front of `queue` were queued when the watch opened. They do not count
    /// against the watch buffer.
    queued_at_open: usize,
    /// Nothing more is queued, and the watch ends once the queue is empty.
    closing: bool,
    deadline: Instant,
    bookmarks: bool,
    next_bookmark: Instant,
    quirks: Quirks,
    /// The revision of the last change to the resource, which is all that an old etcd reports.
    last_change: u64,
    /// How many of the next changes are left out.
    pub(crate) losses: usize,
}

enum Event {
    Added(Arc<Object>),
    Modified(Arc<Object>),
    /// The last content that matched, and the revision of the change.
    Deleted(Arc<Object>, u64),
    Bookmark {
        revision: u64,
        ends_initial_events: bool,
    },
}

pub(crate) enum Next {
    Line(String),
    WaitUntil(Instant),
    End,
}

impl Watcher {
    pub(crate) fn new(
        resource: Arc<Resource>,
        filter: Filter,
        form: Form,
        start: u64,
        timeout: Duration,
        bookmarks: bool,
        quirks: Quirks,
    ) -> Self {
        let now = Instant::now();
        let mut watcher = Self {
            resource,
            filter,
            form,
            start,
            queue: VecDeque::new(),
            queued_at_open: 0,
            closing: false,
            deadline: now
                + if quirks.has(Quirk::IgnoresTimeout) {
                    NEVER
                } else {
                    timeout
                },
            bookmarks: bookmarks && !quirks.has(Quirk::NoVersions),
            next_bookmark: now,
            quirks,
            last_change: start,
            losses: 0,
        };
        watcher.schedule_bookmark(now);
        watcher
    }

    /// Queues the state that the watch starts from, and perhaps the bookmark that marks its end.
    pub(crate) fn send_initial(&mut self, objects: Vec<Arc<Object>>, mark_end: bool) {
        let matching = objects
            .into_iter()
            .filter(|object| self.filter.matches(object));
        self.queue
            .extend(matching.map(|object| (None, Event::Added(object))));
        if mark_end {
            let end = Event::Bookmark {
                revision: self.start,
                ends_initial_events: true,
            };
            self.queue.push_back((None, end));
        }
        self.queued_at_open = self.queue.len();
    }

    /// Queues a change from before the watch was opened.
    pub(crate) fn replay(&mut self, change: &Change) {
        self.offer(change, usize::MAX);
        self.queued_at_open = self.queue.len();
    }

    /// Queues the event for a change. An object that starts or stops matching the selectors is
    /// added or deleted. If `buffer` events are waiting already, the watch is closed instead.
    pub(crate) fn offer(&mut self, change: &Change, buffer: usize) {
        if self.closing || change.revision <= self.start {
            return;
        }
        self.last_change = change.revision;
        let matches = match self.quirks.has(Quirk::WatchIgnoresLabels) {
            true => Filter::matches_apart_from_labels,
            false => Filter::matches,
        };
        let visible =
            |object: &Option<Arc<Object>>| object.clone().filter(|o| matches(&self.filter, o));
        let event = match (visible(&change.old), visible(&change.new)) {
            (None, None) => return,
            (None, Some(new)) => Event::Added(new),
            (Some(_), Some(new)) => Event::Modified(new),
            (Some(old), None) if self.quirks.has(Quirk::DeletesKeepVersion) => {
                Event::Deleted(Arc::clone(&old), old.revision)
            }
            (Some(old), None) => Event::Deleted(old, change.revision),
        };
        if self.losses > 0 {
            self.losses -= 1;
        } else if self.queue.len() - self.queued_at_open >= buffer {
            self.close();
        } else {
            self.queue.push_back((Some(change.at), event));
        }
    }

    pub(crate) fn bookmark(&mut self, revision: u64) {
        let revision = if self.quirks.has(Quirk::OldEtcd) {
            self.last_change
        } else {
            revision
        };
        if self.bookmarks && !self.closing && revision > self.start {
            let event = Event::Bookmark {
                revision,
                ends_initial_events: false,
            };
            self.queue.push_back((Some(Instant::now()), event));
        }
    }

    pub(crate) fn close(&mut self) {
        self.closing = true;
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && !self.closing
    }

    /// What to send now, given the server's revision and how long events are held back.
    pub(crate) fn next(&mut self, revision: u64, delay: Duration) -> Next {
        let now = Instant::now();
        if now >= self.deadline || self.closing && self.queue.is_empty() {
            return Next::End;
        }
        if now >= self.next_bookmark {
            self.bookmark(revision);
            self.schedule_bookmark(now);
        }
        let due = |since: Option<Instant>| match since {
            Some(since) => since.checked_add(delay).unwrap_or(self.deadline),
            None => now,
        };
        if let Some((_, event)) = self.queue.pop_front_if(|(since, _)| due(*since) <= now) {
            self.queued_at_open = self.queued_at_open.saturating_sub(1);
            return Next::Line(self.line(&event));
        }
        let next_event = self
            .queue
            .front()
            .map_or(self.deadline, |(since, _)| due(*since));
        Next::WaitUntil(next_event.min(self.next_bookmark).min(self.deadline))
    }

    fn schedule_bookmark(&mut self, now: Instant) {
        let left = self
            .deadline
            .duration_since(now)
            .saturating_sub(LAST_BOOKMARK_LEAD);
        self.next_bookmark = if left.is_zero() {
            self.deadline
        } else {
            now + left.min(BOOKMARK_PERIOD)
        };
    }

    fn line(&self, event: &Event) -> String {
        let json = |object: &Object| match self.quirks.has(Quirk::NoVersions) {
            true => (object.unversioned(&self.resource)).json(&self.resource, self.form),
            false => object.json(&self.resource, self.form),
        };
        match event {
            Event::Added(object) => line("ADDED", &json(object)),
            Event::Modified(object) => line("MODIFIED", &json(object)),
            Event::Deleted(old, revision) => {
                line("DELETED", &json(&old.at(&self.resource, *revision)))
            }
            Event::Bookmark {
                revision,
                ends_initial_events,
            } => line(
                "BOOKMARK",
                &self.bookmark_object(*revision, *ends_initial_events),
            ),
        }
    }

    fn bookmark_object(&self, revision: u64, ends_initial_events: bool) -> String {
        let Resource {
            kind,
            api_version,
            bookmark_tail,
            custom,
            ..
        } = &*self.resource;
        let sorted = *custom && self.form != Form::Metadata;
        let mut members = vec![format!(r#""resourceVersion":"{revision}""#)];
        if ends_initial_events {
            members.push(r#""annotations":{"k8s.io/initial-events-end":"true"}"#.to_owned());
        }
        if sorted {
            members.sort();
        }
        let metadata = format!(r#""metadata":{{{}}}"#, members.join(","));
        if self.form == Form::Metadata {
            format!("{PARTIAL_HEAD}{metadata}}}")
        } else if sorted {
            format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}",{metadata}}}"#)
        } else {
            format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}",{metadata}{bookmark_tail}}}"#)
        }
    }
}

pub(crate) fn error_line(error: &Error) -> String {
    line("ERROR", &error.to_status())
}

fn line(event_type: &str, object: &str) -> String {
    format!("{{\"type\":\"{event_type}\",\"object\":{object}}}\n")
}
