//! JSON that is read where it lies. A tree of `serde_json::Value`s takes up to 80 times the size of
//! its text; a [`Document`] adds 12 bytes for each object and list.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::path::Path;

/// Valid JSON of less than 4 GiB, and where each of its objects and lists ends.
pub(super) struct Document<'a> {
    text: Cow<'a, str>,
    /// In the order in which they open.
    extents: Vec<Extent>,
    types: Types,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    end: u32,
    /// The index of the first extent that opens after this one has closed.
    next: u32,
    commas: u32,
}

/// What the Rust value that a document was written from says beyond its JSON.
#[derive(Clone, Default)]
pub(super) struct Types {
    pub(super) names: Vec<&'static str>,
    /// For each struct, the offset at which it opens, and its index in `names`.
    pub(super) structs: Vec<(u32, u32)>,
    /// The fields that a struct has but did not write, by the struct's index in `names`.
    pub(super) omitted: BTreeSet<(u32, &'static str)>,
    /// The fields, named in the same way, that hold an object inside a `Some`.
    pub(super) optional: BTreeSet<(u32, &'static str)>,
}

/// One value of a document.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    document: &'a Document<'a>,
    start: u32,
    /// The index of an object's or a list's extent, and the end of any other value.
    link: u32,
}

/// An object's members, sorted by name.
#[derive(Default)]
pub(super) struct Members<'a> {
    object: Option<Json<'a>>,
    /// The `start` and `link` of each name and value.
    entries: Vec<[u32; 4]>,
    has_escapes: bool,
}

impl<'a> Document<'a> {
    /// The text must be valid JSON.
    pub(super) fn new(text: impl Into<Cow<'a, str>>) -> Self {
        Self::index(text.into(), Types::default())
    }

    pub(super) fn index(text: Cow<'a, str>, types: Types) -> Self {
        let (mut extents, mut open) = (Vec::<Extent>::new(), Vec::new());
        let (bytes, mut at) = (text.as_bytes(), 0);
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            match byte {
                b'"' => at = end_of_string(bytes, at),
                b'{' | b'[' => {
                    open.push(extents.len());
                    extents.push(Extent::default());
                }
                b',' => open
                    .last()
                    .into_iter()
                    .for_each(|&i| extents[i].commas += 1),
                b'}' | b']' => {
                    if let Some(index) = open.pop() {
                        extents[index].end = at as u32;
                        extents[index].next = extents.len() as u32;
                    }
                }
                _ => {}
            }
        }
        extents.shrink_to_fit();
        Self {
            text,
            extents,
            types,
        }
    }

    pub(super) fn into_text(self) -> String {
        self.text.into_owned()
    }

    pub(super) fn root(&self) -> Json<'_> {
        self.value_at(self.text.len() - self.text.trim_start().len(), 0)
    }

    /// `extent` is the index of the next object or list to open.
    fn value_at(&self, start: usize, extent: u32) -> Json<'_> {
        let bytes = self.text.as_bytes();
        let link = match bytes[start] {
            b'{' | b'[' => extent,
            b'"' => end_of_string(bytes, start + 1) as u32,
            _ => {
                let is_inside = |byte: &&u8| **byte > b' ' && !b",]}".contains(byte);
                (start + bytes[start..].iter().take_while(is_inside).count()) as u32
            }
        };
        Json {
            document: self,
            start: start as u32,
            link,
        }
    }
}

/// The offset after the closing quote of the string that `at` is in.
fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(offset) = bytes
        .get(at..)
        .and_then(|b| memchr::memchr2(b'"', b'\\', b))
    {
        at += offset + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

impl<'a> Json<'a> {
    pub(super) fn text(self) -> &'a str {
        &self.document.text[self.start as usize..self.end()]
    }

    pub(super) fn is_null(self) -> bool {
        self.first() == b'n'
    }

    pub(super) fn is_object(self) -> bool {
        self.first() == b'{'
    }

    pub(super) fn is_list(self) -> bool {
        self.first() == b'['
    }

    pub(super) fn is_scalar(self) -> bool {
        !self.is_object() && !self.is_list()
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self.first(), b'-' | b'0'..=b'9')
    }

    pub(super) fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.text().strip_prefix('"')?.strip_suffix('"')?;
        let unescaped = inner
            .contains('\\')
            .then(|| serde_json::from_str(self.text()));
        // Half a surrogate pair is valid JSON, and no Rust string.
        Some((unescaped.and_then(Result::ok)).map_or(inner.into(), Cow::Owned))
    }

    /// How many items or members it has.
    pub(super) fn len(self) -> usize {
        match self.children().next() {
            Some(_) => self.document.extents[self.link as usize].commas as usize + 1,
            None => 0,
        }
    }

    /// A list's items. Any other value has none.
    pub(super) fn items(self) -> impl Iterator<Item = Self> + Clone {
        let is_list = self.is_list();
        self.children().take_while(move |_| is_list)
    }

    /// An object's names and values, as they are written. Any other value has none.
    pub(super) fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children();
        std::iter::from_fn(move || {
            (self
                .is_object()
                .then(|| children.next().zip(children.next())))
            .flatten()
        })
    }

    /// One member, by a search of all. For many, use [`Members`].
    pub(super) fn get(self, name: &str) -> Option<Self> {
        let found = self.pairs().find(|(key, _)| key.name() == name);
        found.map(|(_, value)| value)
    }

    /// The text of a member's name.
    pub(super) fn name(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_default()
    }

    /// The view of a struct that was skipped for being empty.
    pub(super) fn emptied() -> Self {
        static EMPTY: LazyLock<Document<'static>> = LazyLock::new(|| Document::new("{}"));
        EMPTY.root()
    }

    fn is_emptied(self) -> bool {
        std::ptr::eq(self.document, Self::emptied().document)
    }

    /// The name of the Rust struct that it was written from.
    pub(super) fn type_name(self) -> Option<&'static str> {
        Some(self.document.types.names[self.type_index()? as usize])
    }

    /// The fields that the struct which it was written from at times leaves out.
    pub(super) fn omitted(self) -> impl Iterator<Item = &'a str> {
        let of = |index| (self.document.types.omitted).range((index, "")..(index + 1, ""));
        let fields = self.type_index().map(of).into_iter().flatten();
        fields.map(|(_, name)| *name)
    }

    /// The text of its whole document, with this in its place.
    pub(super) fn replaced_with(self, text: &str) -> String {
        let whole = &self.document.text;
        [&whole[..self.start as usize], text, &whole[self.end()..]].concat()
    }

    /// Whether `inner` is this value or a part of it.
    pub(super) fn holds(self, inner: Self) -> bool {
        std::ptr::eq(self.document, inner.document)
            && (self.start as usize..self.end()).contains(&(inner.start as usize))
    }

    /// The way to it from the root of its document. It takes a search, so it is for errors.
    pub(super) fn path(self) -> Path<'a> {
        let (mut path, mut at) = (Path::default(), self.document.root());

        while at.start != self.start {
            if let Some((name, value)) = at.pairs().find(|(_, value)| value.holds(self)) {
                path.enter_member(name.name());
                at = value;
            } else if let Some((index, item)) = at.items().enumerate().find(|(_, i)| i.holds(self))
            {
                path.enter_item(index);
                at = item;
            } else {
                break;
            }
        }
        path
    }

    fn type_index(self) -> Option<u32> {
        let structs = &self.document.types.structs;
        let found = structs.binary_search_by_key(&self.start, |(start, _)| *start);
        Some(structs[found.ok()?].1)
    }

    fn first(self) -> u8 {
        self.document.text.as_bytes()[self.start as usize]
    }

    fn end(self) -> usize {
        match self.is_scalar() {
            true => self.link as usize,
            false => self.document.extents[self.link as usize].end as usize,
        }
    }

    /// A list's items, or an object's names and values in turn.
    fn children(self) -> impl Iterator<Item = Self> + Clone {
        let (document, end) = (self.document, self.end() - 1);
        let (mut at, mut extent) = match self.is_scalar() {
            true => (end, 0),
            false => (self.start as usize + 1, self.link + 1),
        };
        std::iter::from_fn(move || {
            let rest = &document.text.as_bytes()[at..end];
            let gap = rest
                .iter()
                .position(|&b| b > b' ' && b != b',' && b != b':')?;
            let child = document.value_at(at + gap, extent);
            at = child.end();
            if !child.is_scalar() {
                extent = document.extents[extent as usize].next;
            }
            Some(child)
        })
    }
}

impl<'a> Members<'a> {
    /// Anything but an object has no members.
    pub(super) fn of(object: impl Into<Option<Json<'a>>>) -> Self {
        let Some(object) = object.into().filter(|value| value.is_object()) else {
            return Self::default();
        };
        let commas = object.document.extents[object.link as usize].commas;
        let mut entries = Vec::with_capacity(commas as usize + 1);
        let mut members = Self {
            object: Some(object),
            ..Self::default()
        };
        for (name, value) in object.pairs() {
            members.has_escapes |= name.text().contains('\\');
            entries.push([name.start, name.link, value.start, value.link]);
        }
        entries.sort_unstable_by(|a, b| members.name(object, a).cmp(&members.name(object, b)));
        members.entries = entries;
        members
    }

    pub(super) fn object(&self) -> Option<Json<'a>> {
        self.object
    }

    pub(super) fn get(&self, name: &str) -> Option<Json<'a>> {
        let object = self.object?;
        let found = (self.entries).binary_search_by(|entry| (*self.name(object, entry)).cmp(name));
        Some(Self::value(object, &self.entries[found.ok()?]))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.entries.iter().filter_map(|entry| {
            let object = self.object?;
            Some((self.name(object, entry), Self::value(object, entry)))
        })
    }

    /// Whether the Rust type that it was written from has this field, written or not.
    pub(super) fn knows(&self, name: &str) -> bool {
        self.get(name).is_some()
            || (self.object).is_some_and(|it| it.omitted().any(|field| field == name))
    }

    /// Whether a struct that this view has in a field is still there in `after`, which lacks it. That
    /// is so unless the field is an `Option`: `skip_serializing_if` has only left an empty struct out.
    pub(super) fn is_emptied(&self, name: &str, after: &Self) -> bool {
        let is_optional = |parent: Json| {
            let optional = &parent.document.types.optional;
            (parent.type_index()).is_none_or(|own| optional.iter().any(|it| *it == (own, name)))
        };
        // All that an emptied struct held is empty too.
        let is_skipped = after.knows(name) || after.object.is_some_and(Json::is_emptied);
        is_skipped
            && self.get(name).is_some_and(|it| it.type_name().is_some())
            && !self.object.is_none_or(is_optional)
    }

    fn name(&self, object: Json<'a>, &[start, link, ..]: &[u32; 4]) -> Cow<'a, str> {
        let document = object.document;
        match self.has_escapes {
            true => Json {
                document,
                start,
                link,
            }
            .name(),
            false => document.text[start as usize + 1..link as usize - 1].into(),
        }
    }

    fn value(object: Json<'a>, &[.., start, link]: &[u32; 4]) -> Json<'a> {
        Json {
            document: object.document,
            start,
            link,
        }
    }
}

/// Writes an object or a list into a string, with its commas.
pub(super) struct Joiner {
    /// Where it opens.
    start: usize,
}

impl Joiner {
    pub(super) fn open(out: &mut String, bracket: char) -> Self {
        let start = out.len();
        out.push(bracket);
        Self { start }
    }

    pub(super) fn is_empty(&self, out: &str) -> bool {
        out.len() == self.start + 1
    }

    /// Prepares for an item.
    pub(super) fn item(&self, out: &mut String) {
        if !self.is_empty(out) {
            out.push(',');
        }
    }

    /// Prepares for the value of a member.
    pub(super) fn member(&self, out: &mut String, name: &str) {
        self.item(out);
        quote(out, name);
        out.push(':');
    }

    pub(super) fn close(self, out: &mut String) {
        let is_object = out.as_bytes()[self.start] == b'{';
        out.push(if is_object { '}' } else { ']' });
    }
}

/// Appends a JSON string.
pub(super) fn quote(out: &mut String, text: &str) {
    // Without an early exit, the loop is vectorized.
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    match text.bytes().fold(false, |any, byte| any | is_special(byte)) {
        true => out.push_str(&serde_json::to_string(text).expect("a string serializes")),
        false => out.extend(["\"", text, "\""]),
    }
}
