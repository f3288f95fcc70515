//! Converts an object that lacks fields which its type requires.
//!
//! To find what an apply removes, the API server takes out of the object all that the manager
//! applied last time, and converts the rest to the version of each other manager. That rest may
//! lack any field, even `spec` or `metadata`, and has `null` for an emptied list or map. The server
//! looks at which fields the result has: one too many is never removed, and one too few may be taken
//! from another manager. Nothing marks such a part, so it is converted as if it were to be stored.
//!
//! The function runs twice, with different [stand-ins](super::stand_ins) for the missing fields.
//! What differs between the results came from those, and is left out. Two more runs, with stand-ins
//! for all values, tell whether that also held anything real, and what the function always writes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::stand_ins::{Filling, StandIns};
use super::{HEAD, Refusal, Step, Views};
use crate::edit::compare::{present, same};
use crate::edit::document::{Document, Joiner, Json, Members};

/// How many sets of stand-ins are tried on a function that refuses them, as one that parses a
/// string may. For a large object it is fewer.
const MAX_ATTEMPTS: usize = 200;
const MAX_BYTES: usize = 16 << 20;

/// The views of an object that the step has refused as it is.
pub(super) fn convert(step: &Step, object: Json, refusal: Refusal) -> Result<Views, String> {
    let why = match refusal {
        Refusal::Failure(why) => why,
        Refusal::Misfit(misfit) => match with_stand_ins(step, object) {
            Ok(views) => return Ok(views),
            Err(None) => misfit,
            Err(Some(why)) => format!(
                "{misfit}, and {why}; the API server sends parts of objects during an apply, so make the field an `Option`"
            ),
        },
    };
    let mut body = object.pairs().filter(|(_, value)| !value.is_null());
    if body.any(|(name, _)| !HEAD.contains(&&*name.name())) {
        return Err(why);
    }
    // There is nothing to convert.
    let empty = || Document::new("{}");
    Ok(Views {
        before: empty(),
        after: empty(),
    })
}

/// Fails with `None` if the object is wrong, and not merely incomplete.
fn with_stand_ins(step: &Step, object: Json) -> Result<Views, Option<String>> {
    let mut stand_ins = StandIns::new(step.find_misfit);
    let (mut best, mut why) = (None, None);
    let run = |stand_ins: &mut StandIns, filling: Filling| -> Result<_, Option<String>> {
        let [first, second] = stand_ins.fill(object, filling).ok_or(None)?;
        let run = |filled: Document| match catch_unwind(AssertUnwindSafe(|| (step.run)(&filled))) {
            Ok(Ok(views)) => Ok(views),
            Ok(Err(Refusal::Misfit(_))) => Err(None),
            Ok(Err(Refusal::Failure(why))) => Err(Some(why)),
            Err(_) => Err(Some("it has panicked".into())),
        };
        Ok((run(first)?, run(second)?.after))
    };
    for attempt in 0..(MAX_BYTES / object.text().len()).clamp(1, MAX_ATTEMPTS) {
        let filling = |keeps_values| Filling {
            attempt,
            keeps_values,
        };
        let (views, second) = match run(&mut stand_ins, filling(true)) {
            Ok(runs) => runs,
            Err(None) => break,
            Err(Some(cause)) => {
                why.get_or_insert(format!("the function takes no stand-in for it: {cause}"));
                continue;
            }
        };
        let blind = run(&mut stand_ins.clone(), filling(false)).ok();
        let blind = blind.map(|(views, second)| [views.after, second]);
        let results = Results {
            original: Some(object),
            runs: [Some(views.after.root()), Some(second.root())],
            blind: (blind.as_ref()).map(|runs| runs.each_ref().map(|run| Some(run.root()))),
        };
        let mut after = String::new();
        let written = results.write(&stand_ins, &mut after);
        let is_written = written.is_ok();
        match written {
            Ok(_) => {
                best = Some(Views {
                    before: views.before,
                    after: Document::new(after),
                });
            }
            Err(mixed) => {
                let path = mixed.path();
                why = Some(format!(
                    "{path} may be made of it and of fields that are there"
                ));
            }
        }
        // If the function refused stand-ins for the real values, a later attempt may tell more.
        if blind.is_some() {
            return best.filter(|_| is_written).ok_or(why);
        }
    }
    best.ok_or(why)
}

/// What is at one place in each result.
#[derive(Clone, Copy)]
struct Results<'a> {
    original: Option<Json<'a>>,
    /// With each of two sets of stand-ins.
    runs: [Option<Json<'a>>; 2],
    /// With the same, and stand-ins for the real values too, if the function took those.
    blind: Option<[Option<Json<'a>>; 2]>,
}

impl<'a> Results<'a> {
    /// Writes what came from real values alone, and says whether there is any. Fails with a value
    /// that may have come from both kinds.
    fn write(self, stand_ins: &StandIns, out: &mut String) -> Result<bool, Json<'a>> {
        let [a, b] = self.runs.map(present);
        match a.zip(b) {
            Some((a, b)) if a.is_object() && b.is_object() => self.write_object(stand_ins, out),
            Some((a, b)) if a.is_list() && b.is_list() && a.len() == b.len() => {
                self.write_list(stand_ins, out)
            }
            _ => {
                let is_independent = (self.blind).is_some_and(|[c, d]| same(a, c) && same(b, d));
                let Some(value) = a.or(b) else {
                    return Ok(false);
                };
                if same(a, b) {
                    out.push_str(value.text());
                    return Ok(!is_independent || same(a, self.original));
                }
                let is_copy = [a, b]
                    .iter()
                    .all(|it| it.is_some_and(|it| stand_ins.has(it)));
                (is_independent || is_copy).then_some(false).ok_or(value)
            }
        }
    }

    fn write_object(self, stand_ins: &StandIns, out: &mut String) -> Result<bool, Json<'a>> {
        let (original, runs) = (Members::of(self.original), self.runs.map(Members::of));
        let blind = self.blind.map(|runs| runs.map(Members::of));
        let only_second = (runs[1].iter()).filter(|(name, _)| runs[0].get(name).is_none());
        let object = Joiner::open(out, '{');
        for (name, _) in runs[0].iter().chain(only_second) {
            let member = |runs: &[Members<'a>; 2]| runs.each_ref().map(|run| run.get(&name));
            let results = Self {
                original: original.get(&name),
                runs: member(&runs),
                blind: blind.as_ref().map(member),
            };
            let length = out.len();
            object.member(out, &name);
            if !results.write(stand_ins, out)? {
                out.truncate(length);
            }
        }
        Ok(self.close(object, out))
    }

    fn write_list(self, stand_ins: &StandIns, out: &mut String) -> Result<bool, Json<'a>> {
        let items = |list: Option<Json<'a>>| list.into_iter().flat_map(Json::items);
        let (mut original, mut runs) = (items(self.original), self.runs.map(items));
        let mut blind = self.blind.map(|runs| runs.map(items));
        let list = Joiner::open(out, '[');
        for _ in items(self.runs[0]) {
            let results = Self {
                original: original.next(),
                runs: runs.each_mut().map(Iterator::next),
                blind: (blind.as_mut()).map(|runs| runs.each_mut().map(Iterator::next)),
            };
            let length = out.len();
            list.item(out);
            if !results.write(stand_ins, out)? {
                out.truncate(length);
            }
        }
        Ok(self.close(list, out))
    }

    fn close(self, joiner: Joiner, out: &mut String) -> bool {
        let is_real = !joiner.is_empty(out) || present(self.original).is_some();
        joiner.close(out);
        is_real
    }
}
