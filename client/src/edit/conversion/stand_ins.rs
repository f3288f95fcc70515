//! Makes an incomplete object fit a type, by making up values for the fields that it requires.
//!
//! serde cannot list those fields. So the object is decoded again and again, and each error tells
//! of one more field, or that the last value was not of the field's type.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::HEAD;
use crate::edit::compare::same;
use crate::edit::document::{Document, Joiner, Json, quote};

/// Every stand-in is a pair of JSON texts that differ in each part, so that whatever a function
/// takes from one shows as a difference. These are the strings that types and functions parse.
const TEXTS: [[&str; 2]; 12] = [
    [r#""1""#, r#""2""#],
    [r#""a:1""#, r#""b:2""#],
    [r#""1s""#, r#""2m""#],
    [r#""a/1""#, r#""b/2""#],
    [r#""a=1""#, r#""b=2""#],
    [r#""1Mi""#, r#""2Gi""#],
    [r#""1.1.1""#, r#""2.2.2""#],
    [r#""1.1.1.1""#, r#""2.2.2.2""#],
    [r#""1 1 1 1 1""#, r#""2 2 2 2 2""#],
    [r#""http://a:1/a""#, r#""https://b:2/b""#],
    [r#""2001-01-01T01:01:01Z""#, r#""2002-02-02T02:02:02Z""#],
    [
        r#""11111111-1111-4111-8111-111111111111""#,
        r#""22222222-2222-4222-8222-222222222222""#,
    ],
];
/// How many of the first `TEXTS` are mixed with each other.
const COMMON_TEXTS: usize = 4;
/// The first pair still differs after a division, and the second is within most bounds.
const NUMBERS: [[&str; 2]; 2] = [["1", "100"], ["1", "2"]];
const OTHERS: [[&str; 2]; 6] = [
    ["false", "true"],
    [r#"["1"]"#, r#"["2"]"#],
    ["[1]", "[2]"],
    ["[{}]", "[{}]"],
    ["[]", "[]"],
    [r#""AQ==""#, r#""Ag==""#],
];

/// How many bytes may be decoded for one object, in all. A small one counts as `MIN_COST`.
const MAX_WORK: usize = 64 << 20;
const MIN_COST: usize = 16 << 10;
/// serde_json reads no deeper.
const MAX_DEPTH: usize = 128;

/// The names on the way to a field. `None` is any item of a list.
type Place = Vec<Option<String>>;

/// Decodes a text, and says where and why it does not fit.
pub(super) type FindMisfit = fn(&str) -> Result<(), (Place, String)>;

pub(super) fn find_misfit<T: DeserializeOwned>(text: &str) -> Result<(), (Place, String)> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let decoded = serde_path_to_error::deserialize::<_, T>(&mut reader);
    decoded.map(drop).map_err(|error| {
        let place = error.path().iter().map(|segment| match segment {
            Segment::Map { key: name } | Segment::Enum { variant: name } => Some(name.clone()),
            Segment::Seq { .. } | Segment::Unknown => None,
        });
        (place.collect(), error.inner().to_string())
    })
}

/// What has been learnt of the fields that a type requires.
#[derive(Clone)]
pub(super) struct StandIns {
    find_misfit: FindMisfit,
    holes: Vec<Hole>,
    work: usize,
}

#[derive(Clone)]
struct Hole {
    place: Place,
    /// The last is in use, and the others have yet to be tried.
    candidates: Vec<Candidate>,
}

#[derive(Clone)]
enum Candidate {
    /// The type takes any string, so each attempt has another.
    Text,
    Number,
    Fixed([String; 2]),
}

#[derive(Clone, Copy)]
pub(super) struct Filling {
    /// Chooses among the strings and numbers.
    pub(super) attempt: usize,
    /// If not, only the object's objects and lists stay.
    pub(super) keeps_values: bool,
}

impl StandIns {
    pub(super) fn new(find_misfit: FindMisfit) -> Self {
        Self {
            find_misfit,
            holes: Vec::new(),
            work: 0,
        }
    }

    /// The object twice, with different stand-ins, or `None` if none make it fit.
    pub(super) fn fill(
        &mut self,
        object: Json,
        filling: Filling,
    ) -> Option<[Document<'static>; 2]> {
        loop {
            let texts = [0, 1].map(|side| {
                let mut text = String::new();
                self.write(object, &mut Vec::new(), (filling, side), &mut text);
                text
            });
            self.work += texts[0].len().max(MIN_COST);
            match texts.iter().try_for_each(|text| (self.find_misfit)(text)) {
                Ok(()) => return Some(texts.map(Document::new)),
                Err(_) if self.work > MAX_WORK => return None,
                Err((place, message)) => self.learn(place, &message)?,
            }
        }
    }

    /// Whether this scalar is one of the stand-ins.
    pub(super) fn has(&self, value: Json) -> bool {
        let fixed = self
            .holes
            .iter()
            .filter_map(|hole| match hole.candidates.last()? {
                Candidate::Fixed(pair) => Some(pair.each_ref().map(String::as_str)),
                _ => None,
            });
        let mut all = (TEXTS.into_iter().chain(NUMBERS).chain(fixed)).flatten();
        all.any(|text| same(Some(value), Some(Document::new(text).root())))
    }

    /// `None` if the error is not about a missing field or its stand-in.
    fn learn(&mut self, mut place: Place, message: &str) -> Option<()> {
        let mut quoted = message.split('`').skip(1).step_by(2);
        if message.starts_with("missing field") {
            place.push(Some(quoted.next()?.into()));
            let is_new = self.holes.iter().all(|hole| hole.place != place);
            return is_new.then(|| self.holes.push(Hole::new(place)));
        }
        // Within a flattened struct or a tagged enum, an error has only the place of the whole.
        let last = self.holes.len().checked_sub(1);
        let blamed = (last.filter(|&last| self.holes[last].place.starts_with(&place)))
            .or_else(|| (self.holes.iter()).rposition(|hole| place.starts_with(&hole.place)))?;
        let hole = &mut self.holes[blamed];
        let refused = hole.candidates.pop();
        if matches!(refused, Some(Candidate::Text)) && message.starts_with("unknown variant") {
            let mut variants = quoted.skip(1).map(|name| {
                let mut text = String::new();
                quote(&mut text, name);
                text
            });
            let first = variants.next()?;
            let second = variants.next().unwrap_or_else(|| first.clone());
            // In reverse: two plain variants, one, and one that has fields.
            let with_fields = format!("{{{first}:{{}}}}");
            let pairs = [
                [with_fields.clone(), with_fields],
                [first.clone(), first.clone()],
                [first, second],
            ];
            hole.candidates.extend(pairs.map(Candidate::Fixed));
        }
        hole.candidates.last()?;
        let place = hole.place.clone();
        (self.holes).retain(|hole| hole.place == place || !hole.place.starts_with(&place));
        Some(())
    }

    fn write(
        &self,
        value: Json,
        place: &mut Place,
        (filling, side): (Filling, usize),
        out: &mut String,
    ) {
        if value.is_scalar() || place.len() >= MAX_DEPTH {
            return out.push_str(value.text());
        }
        let is_kept = |inner: Json| filling.keeps_values || !inner.is_scalar();
        if value.is_list() {
            let list = Joiner::open(out, '[');
            place.push(None);
            for item in value.items().filter(|item| is_kept(*item)) {
                list.item(out);
                self.write(item, place, (filling, side), out);
            }
            place.pop();
            return list.close(out);
        }
        let is_here = |hole: &Hole| hole.place[..hole.place.len() - 1] == place[..];
        let mut missing =
            Vec::from_iter(self.holes.iter().enumerate().filter(|(_, it)| is_here(it)));
        let object = Joiner::open(out, '{');
        for (name, member) in value.pairs().filter(|(_, member)| !member.is_null()) {
            let name = name.name();
            if is_kept(member) || place.is_empty() && HEAD.contains(&&*name) {
                missing.retain(|(_, hole)| hole.name() != name);
                object.member(out, &name);
                place.push(Some(name.into()));
                self.write(member, place, (filling, side), out);
                place.pop();
            }
        }
        for (index, hole) in missing {
            object.member(out, hole.name());
            let stand_in = Document::new(hole.pair(index, filling.attempt)[side]);
            let whole = Filling {
                keeps_values: true,
                ..filling
            };
            self.write(stand_in.root(), &mut hole.place.clone(), (whole, side), out);
        }
        object.close(out);
    }
}

impl Hole {
    fn new(place: Place) -> Self {
        // A list of a type that holds itself must end somewhere.
        let is_repeated = place[..place.len() - 1].contains(&place[place.len() - 1]);
        let others = (OTHERS.into_iter().chain(TEXTS)).filter(|it| !is_repeated || it[0] != "[{}]");
        let fixed = |pair: [&str; 2]| Candidate::Fixed(pair.map(String::from));
        let mut candidates = vec![fixed(["{}"; 2]), Candidate::Text, Candidate::Number];
        candidates.extend(others.map(fixed));
        candidates.reverse();
        Self { place, candidates }
    }

    fn name(&self) -> &str {
        let name = self.place.last().and_then(Option::as_deref);
        name.unwrap_or_default()
    }

    /// The first attempts give all strings one form, and later ones mix the forms.
    fn pair(&self, index: usize, attempt: usize) -> [&str; 2] {
        let round = attempt / NUMBERS.len();
        let form = match round < TEXTS.len() {
            true => round,
            false => {
                let mut rng = fastrand::Rng::with_seed(attempt as u64);
                (0..=index).fold(0, |_, _| rng.usize(..COMMON_TEXTS))
            }
        };
        match self.candidates.last() {
            Some(Candidate::Fixed(pair)) => pair.each_ref().map(String::as_str),
            Some(Candidate::Number) => NUMBERS[attempt % NUMBERS.len()],
            Some(Candidate::Text) | None => TEXTS[form],
        }
    }
}
