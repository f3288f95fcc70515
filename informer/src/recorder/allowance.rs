//! The recorder's limit on new Events about one object, like client-go's spam filter.

use std::time::Duration;

use tokio::time::Instant;

use super::occurrence::Occurrence;
use super::{MERGE_WINDOW, SERIES_END};

// client-go's limits.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);
const MAX_SIMILAR: u32 = 10;

/// There is one for each object and type, so that `Normal` Events cannot crowd out warnings.
#[derive(Default)]
pub(super) struct Allowance {
    /// When all its tokens will be back. `None` until the first is spent.
    full_at: Option<Instant>,
    /// The latest storm of each reason, newest first.
    storms: Vec<Storm>,
}

/// Warnings with one reason and different notes, with no quiet between them. A failure that is
/// retried tends to have another time or address in each note, and would use up all the tokens.
struct Storm {
    reason: String,
    notes: u32,
    began: Instant,
    touched: Instant,
}

impl Allowance {
    /// Whether an occurrence that repeats no other may become an Event.
    pub(super) fn admits(&mut self, occurrence: &Occurrence) -> bool {
        let is_storm =
            occurrence.level == "Warning" && self.join_storm(&occurrence.reason) > MAX_SIMILAR;
        if is_storm || self.lacks_more_than(BURST - 1) {
            return false;
        }
        self.full_at = self.full_at.max(Some(Instant::now())).map(|at| at + REFILL);
        true
    }

    /// Whether more than a fifth is spent. One that is not can be forgotten at little cost.
    pub(super) fn is_low(&self) -> bool {
        self.lacks_more_than(BURST / 5)
    }

    fn lacks_more_than(&self, tokens: u32) -> bool {
        self.full_at > Some(Instant::now() + REFILL * tokens)
    }

    /// Returns how many notes the reason's storm has had, this one included.
    fn join_storm(&mut self, reason: &str) -> u32 {
        self.storms.retain(|storm| {
            storm.touched.elapsed() < MERGE_WINDOW && storm.began.elapsed() < SERIES_END
        });
        let now = Instant::now();
        let known = self.storms.iter().position(|storm| storm.reason == reason);
        let (earlier, began) = (known.map(|n| self.storms.remove(n)))
            .map_or((0, now), |storm| (storm.notes, storm.began));
        let storm = Storm {
            reason: reason.into(),
            notes: earlier.saturating_add(1),
            began,
            touched: now,
        };
        self.storms.truncate(BURST as usize);
        self.storms.insert_mut(0, storm).notes
    }
}
