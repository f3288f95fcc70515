//! Reads an object's identity and header from its JSON, without decoding the rest.

use std::borrow::Cow;
use std::ops::Range;

use super::cursor::{Cursor, text, wrong_type};
use crate::model::content::Content;
use crate::model::header::{Details, Identity, Label, OwnerFields, push_entry};
use crate::{Error, ErrorKind, Key};

/// Reads the identity, and stops as soon as it is complete. Also returns the offset of the first
/// member that is neither `kind` nor `apiVersion`, since list items of built-in kinds lack those.
pub(crate) fn peek(bytes: &[u8]) -> Result<(Identity<'_>, usize), Error> {
    read_identity(bytes).map_err(|error| match error.kind() {
        ErrorKind::Undecodable => Error::malformed(error),
        _ => error,
    })
}

fn read_identity(bytes: &[u8]) -> Result<(Identity<'_>, usize), Error> {
    let mut cursor = Cursor::new(bytes);
    let mut common_at = None;
    let mut fields: [Option<Cow<'_, str>>; 4] = Default::default();
    if !cursor.enter(b'{', "an object")? {
        return Err(Error::malformed("an object is null"));
    }
    loop {
        let at = cursor.offset();
        let Some(key) = cursor.member()? else { break };
        if !matches!(&*key, b"kind" | b"apiVersion") {
            common_at.get_or_insert(at + usize::from(bytes[at] == b','));
        }
        if *key != *b"metadata" {
            cursor.value()?;
            continue;
        }
        if cursor.enter(b'{', "metadata")? {
            while fields.contains(&None)
                && let Some(key) = cursor.member()?
            {
                match identity_field(&key) {
                    Some(index) => fields[index] = Some(cursor.string(IDENTITY[index])?),
                    None => drop(cursor.value()?),
                }
            }
        }
        break;
    }
    let [namespace, name, uid, version] = fields.map(Option::unwrap_or_default);
    let identity = Identity {
        namespace,
        name,
        uid,
        version,
    };
    Ok((identity, common_at.unwrap_or_default()))
}

/// The object's `kind` if that is a string, and whether it has a `metadata` member.
pub(crate) fn outline(bytes: &[u8]) -> Result<(Option<Cow<'_, str>>, bool), Error> {
    let (mut kind, mut has_metadata) = (None, false);
    let mut cursor = Cursor::new(bytes);
    cursor.enter(b'{', "an object")?;
    while let Some(key) = cursor.member()? {
        let value = cursor.value()?;
        match &*key {
            b"kind" if value.starts_with(b"\"") => kind = text(value, "kind").ok(),
            b"metadata" => has_metadata = true,
            _ => {}
        }
    }
    Ok((kind, has_metadata))
}

const IDENTITY: [&str; 4] = ["namespace", "name", "uid", "resourceVersion"];

fn identity_field(key: &[u8]) -> Option<usize> {
    IDENTITY.iter().position(|name| name.as_bytes() == key)
}

/// Reads the rest of the header, and returns the JSON to decode. If the object lacks `kind` and
/// `apiVersion`, those of its list are added. `managedFields` is cut out unless it is to be kept.
pub(crate) fn open<'a>(
    content: &Content<'a>,
    keep_managed_fields: bool,
) -> Result<(Details<'a>, Cow<'a, [u8]>), Error> {
    let bytes = content.bytes;
    let (mut metadata, mut kind, mut api_version) = (None, None, None);
    let mut cursor = Cursor::new(bytes);
    cursor.enter(b'{', "an object")?;
    while let Some(key) = cursor.member()? {
        match &*key {
            b"metadata" if metadata.is_some() => return Err(repeated("metadata")),
            b"metadata" => metadata = Some(read_metadata(&mut cursor, bytes)?),
            b"kind" => kind = Some(plain_text(cursor.value()?)),
            b"apiVersion" => api_version = Some(plain_text(cursor.value()?)),
            _ => drop(cursor.value()?),
        }
    }
    if cursor.offset() != bytes.len() {
        return Err(Error::malformed("there is text after a JSON object"));
    }

    let (mut details, managed_fields) = metadata.unwrap_or_default();
    (details.api_version, details.kind) = (api_version, kind);
    let cut = managed_fields.filter(|_| !keep_managed_fields);
    let names = [
        ("kind", kind, content.kind),
        ("apiVersion", api_version, content.api_version),
    ];
    let mut missing = (names.iter())
        .filter(|(_, own, of_list)| own.is_none() && !of_list.is_empty())
        .peekable();
    if cut.is_none() && missing.peek().is_none() {
        return Ok((details, bytes.into()));
    }
    let cut = cut.unwrap_or(1..1);
    let mut edited = Vec::with_capacity(bytes.len() - cut.len() + 128);
    edited.push(b'{');
    for (key, _, value) in missing {
        // No escaping is needed, because the framer accepts only a `kind` and an `apiVersion` that
        // need none.
        for part in ["\"", key, "\":\"", value, "\","] {
            edited.extend_from_slice(part.as_bytes());
        }
    }
    edited.extend_from_slice(&bytes[1..cut.start]);
    edited.extend_from_slice(&bytes[cut.end..]);
    Ok((details, edited.into()))
}

/// The content of a string without escapes, as every real `kind` is. Any other value gives none.
fn plain_text(value: &[u8]) -> &str {
    match text(value, "") {
        Ok(Cow::Borrowed(text)) => text,
        _ => "",
    }
}

/// Reads the header's fields from `metadata`. Also returns the span of the `managedFields` member,
/// with one of its commas.
fn read_metadata<'a>(
    cursor: &mut Cursor<'a>,
    bytes: &[u8],
) -> Result<(Details<'a>, Option<Range<usize>>), Error> {
    let mut details = Details::default();
    let mut managed_fields = None;
    let mut seen = [false; IDENTITY.len()];
    cursor.enter(b'{', "metadata")?;
    let first = cursor.offset();
    loop {
        let start = cursor.offset();
        let Some(key) = cursor.member()? else { break };
        match &*key {
            b"labels" => details.labels = read_labels(cursor)?,
            b"ownerReferences" => details.owners = read_owners(cursor)?,
            b"finalizers" => details.finalizers = read_finalizers(cursor)?,
            b"deletionTimestamp" => details.deleting = cursor.value()? != b"null",
            b"generation" => {
                details.generation = serde_json::from_slice::<Option<i64>>(cursor.value()?)
                    .map_err(|_| wrong_type("metadata.generation"))?
                    .unwrap_or_default();
            }
            b"managedFields" if managed_fields.is_some() => return Err(repeated("managedFields")),
            b"managedFields" => {
                cursor.value()?;
                let mut end = cursor.offset();
                if start == first {
                    end += memchr::memchr(b',', &bytes[end..]).map_or(0, |comma| comma + 1);
                }
                managed_fields = Some(start..end);
            }
            key => {
                // If an identity field came twice, `peek` and a full parse could read different
                // values.
                if let Some(index) = identity_field(key)
                    && std::mem::replace(&mut seen[index], true)
                {
                    return Err(repeated(IDENTITY[index]));
                }
                cursor.value()?;
            }
        }
    }
    Ok((details, managed_fields))
}

fn read_labels<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Label<'a>>, Error> {
    const FIELD: &str = "metadata.labels";
    let mut labels = Vec::with_capacity(16);
    if cursor.enter(b'{', FIELD)? {
        while let Some(key) = cursor.member()? {
            let key = match key {
                Cow::Borrowed(key) => str::from_utf8(key).ok().map(Cow::Borrowed),
                Cow::Owned(key) => String::from_utf8(key).ok().map(Cow::Owned),
            };
            let label = (key.ok_or_else(|| wrong_type(FIELD))?, cursor.string(FIELD)?);
            push_entry(&mut labels, label, FIELD)?;
        }
    }
    Ok(labels)
}

/// Skips whatever is not a string in a list. client-go's dynamic informer caches an object with such
/// finalizers, so whether it is decodable is left to the user's type.
fn read_finalizers<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<Cow<'a, str>>, Error> {
    const FIELD: &str = "metadata.finalizers";
    let mut finalizers = Vec::new();
    if !cursor.rest().starts_with(b"[") {
        cursor.value()?;
        return Ok(finalizers);
    }
    cursor.enter(b'[', FIELD)?;
    while cursor.element()? {
        if let Ok(name) = text(cursor.value()?, FIELD) {
            push_entry(&mut finalizers, name, FIELD)?;
        }
    }
    Ok(finalizers)
}

fn read_owners<'a>(cursor: &mut Cursor<'a>) -> Result<Vec<OwnerFields<'a>>, Error> {
    const FIELD: &str = "metadata.ownerReferences";
    let mut owners = Vec::new();
    if !cursor.enter(b'[', FIELD)? {
        return Ok(owners);
    }
    while cursor.element()? {
        if !cursor.enter(b'{', FIELD)? {
            continue;
        }
        let mut owner = OwnerFields::default();
        while let Some(key) = cursor.member()? {
            match &*key {
                b"apiVersion" => owner.api_version = cursor.string(FIELD)?,
                b"kind" => owner.kind = cursor.string(FIELD)?,
                b"name" => owner.name = cursor.string(FIELD)?,
                b"uid" => owner.uid = cursor.string(FIELD)?,
                b"controller" => owner.controller = cursor.value()? == b"true",
                _ => drop(cursor.value()?),
            }
        }
        // Skip an owner reference without a uid, which refers to nothing.
        if !owner.uid.is_empty() {
            push_entry(&mut owners, owner, FIELD)?;
        }
    }
    Ok(owners)
}

fn repeated(field: &str) -> Error {
    Error::malformed(format_args!("an object has {field} twice"))
}

/// Reads an object's key from its first bytes, to name it in the error when it is too large.
pub(crate) fn key_of(object: &[u8]) -> Option<Key> {
    let (mut namespace, mut name) = (Cow::default(), None);
    let mut cursor = Cursor::new(object);
    let mut read = || -> Result<(), Error> {
        cursor.enter(b'{', "")?;
        while cursor.member()?.is_some_and(|key| *key != *b"metadata") {
            cursor.value()?;
        }
        cursor.enter(b'{', "")?;
        while let Some(key) = cursor.member()? {
            match &*key {
                b"name" => name = Some(cursor.string("")?),
                b"namespace" => namespace = cursor.string("")?,
                _ => _ = cursor.value()?,
            }
        }
        Ok(())
    };
    // Reading fails where the bytes are cut off. Any name found before that point is still valid.
    drop(read());
    Some(Key::new(&namespace, &name?))
}
