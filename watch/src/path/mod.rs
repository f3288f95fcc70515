//! [`FieldPath`], which reads fields of packed objects without a struct and without decoding the
//! rest. [`syntax`] parses a path, [`spelling`] checks it against a kind's schema, and [`node`]
//! steps through the bytes.

mod differences;
mod node;
mod spelling;
mod syntax;

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::ControlFlow::{Break, Continue};
use std::str::FromStr;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::differences::Differences;
use self::node::{Absent, Flow, Node};
use self::syntax::Step;
use crate::lender::{Lender, Lending};
use crate::model::content::Content;
use crate::packed;
use crate::protobuf::node::Context;
use crate::schema::{self, Message};
use crate::{Cacheable, Encoding, Error, ErrorKind, Object, Resource};

/// The path to a field of a packed object, written with the field names of the object's JSON.
///
/// | Path | Reads |
/// |---|---|
/// | `spec.nodeName` | A field |
/// | `metadata.labels["app.kubernetes.io/name"]` | A key that has other characters than letters, digits and `-_/:` |
/// | `spec.containers[0].name` | An element, by position |
/// | `spec.containers[*].image` | Every element of a list, or every value of a map |
/// | `status.conditions[type=Ready].status` | The elements in which a field has this value |
///
/// It gives the same values from JSON and from protobuf. A `null` counts as absent. The object must
/// be a [`Packed`](crate::Packed) or come from a [packed](crate::Codec::packed) cache without a
/// transform; reading any other object is an error. It is also an error to name a field that does not
/// exist in a built-in kind, or in the `metadata` of any kind. The fields are those of Kubernetes
/// 1.34 to 1.38, so read a newer one through a [view](Object::view). Of a kind that is not
/// [built in](Resource::is_built_in), such as a custom resource or an alpha version, only paths
/// into `metadata` are checked. A path has at most 256 steps.
///
/// ```
/// use kinformer_watch::{FieldPath, Object, Packed};
///
/// let pod = Object::<Packed<serde_json::Value>>::from_json(br#"{
///     "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"},
///     "status": {"conditions": [{"type": "Ready", "status": "True"}]}}"#)?;
///
/// let ready: FieldPath = "status.conditions[type=Ready].status".parse()?;
/// assert_eq!(ready.get::<String>(&pod)?.as_deref(), Some("True"));
///
/// let misspelt: FieldPath = "spec.nodename".parse()?;
/// assert!(misspelt.get::<String>(&pod).is_err());
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("JSONPath", "NestedField"))]
pub struct FieldPath {
    steps: Vec<Step>,
    /// The first kind that the path passed the spelling check for. A path is seldom used with a
    /// second kind, so remembering one saves nearly all checks.
    checked: OnceLock<&'static Message>,
}

impl FieldPath {
    /// The first value at this path, as any type.
    pub fn get<V: DeserializeOwned>(
        &self,
        object: &Object<impl Cacheable>,
    ) -> Result<Option<V>, Error> {
        let mut value = None;
        self.visit(object, &mut |node| {
            value = self.read(node)?;
            Ok(value.as_ref().map_or(Continue(()), |_| Break(())))
        })?;
        Ok(value)
    }

    /// Every value at this path, in the object's order.
    ///
    /// If `V` is an `Option`, an element that `[*]` or `[key=value]` takes keeps its place, with a
    /// `None` if it lacks the rest of the path. So two paths that agree up to their last `[*]` can be
    /// zipped. Any other type leaves such an element out.
    ///
    /// ```
    /// use kinformer_watch::{FieldPath, Object, Packed, Quantity};
    ///
    /// let pod = Object::<Packed<()>>::from_json(br#"{"metadata": {"name": "web"}, "spec": {
    ///     "containers": [{"name": "a"}, {"name": "b", "resources": {"requests": {"cpu": "2"}}}]}}"#)?;
    ///
    /// let cpu: FieldPath = "spec.containers[*].resources.requests.cpu".parse()?;
    /// assert_eq!(cpu.get_all::<Option<Quantity>>(&pod)?, [None, Some("2".parse()?)]);
    /// assert_eq!(cpu.get_all::<String>(&pod)?, ["2"]);
    /// # Ok::<(), kinformer_watch::Error>(())
    /// ```
    pub fn get_all<V: DeserializeOwned>(
        &self,
        object: &Object<impl Cacheable>,
    ) -> Result<Vec<V>, Error> {
        let mut values = Vec::new();
        self.visit(object, &mut |node| {
            values.extend(self.read(node)?);
            Ok(Continue(()))
        })?;
        Ok(values)
    }

    /// Whether two states of an object have different values at this path. A value that has moved to
    /// another key or element of a `[*]` is a difference too.
    pub fn differs<T: Cacheable>(&self, old: &Object<T>, new: &Object<T>) -> Result<bool, Error> {
        with_pair(old, new, |contents, context| {
            self.has_moved_or_changed(contents, context)
        })
    }

    fn has_moved_or_changed<'a>(
        &self,
        contents: [&Content<'a>; 2],
        context: &'a Context<'a>,
    ) -> Result<bool, Error> {
        let (mut sides, hasher) = ([Vec::new(), Vec::new()], RandomState::new());
        for (content, found) in contents.into_iter().zip(&mut sides) {
            let root = self.root(content, context)?;
            locate(&self.steps, (0, root), &hasher, found)?;
        }
        let [old, new] = sides;
        for (&(old_place, old), &(new_place, new)) in old.iter().zip(&new) {
            if old_place != new_place
                || !old.is_identical(new)? && old.decode::<Value>()? != new.decode::<Value>()?
            {
                return Ok(true);
            }
        }
        Ok(old.len() != new.len())
    }

    /// Every path at which two states of an object differ, down to single values, sorted by field
    /// name.
    ///
    /// The elements of two lists are paired by their `name`, or else their `type`, if every element
    /// has a distinct one, and otherwise by position. If elements that are paired by name or type
    /// have changed order, the path of the list itself is reported. The path of the whole object is
    /// empty.
    ///
    /// A parent's path is reported in place of all those below it beyond 32 levels, and beyond
    /// about 4 MB of paths, which is some ten thousand. So is a map or list of over 65,536 entries,
    /// if its bytes differ.
    pub fn differences<T: Cacheable>(old: &Object<T>, new: &Object<T>) -> Result<Vec<Self>, Error> {
        let mut differences = Differences::default();
        with_pair(old, new, |[old, new], context| {
            differences.compare([
                Some(Node::root(old, context)?),
                Some(Node::root(new, context)?),
            ])
        })?;
        Ok(differences.found.into_iter().map(Self::new).collect())
    }

    /// Fails if the resource cannot have this field. Every read makes the same check, but this one
    /// needs no object, so it can find a misspelt path when the program starts.
    pub fn check(&self, resource: &Resource) -> Result<(), Error> {
        let kind = schema::find_by_plural(resource.api_version(), resource.plural());
        self.check_kind(kind.filter(|_| resource.is_built_in()))
    }

    /// Like [`check`](Self::check), and also fails if no path can read the cache.
    /// `has_wire_bytes` is that of its [codec](crate::Codec::has_wire_bytes).
    pub fn check_cache(&self, resource: &Resource, has_wire_bytes: bool) -> Result<(), Error> {
        match has_wire_bytes {
            true => self.check(resource),
            false => Err(packed::no_wire_bytes(ErrorKind::InvalidPath)),
        }
    }

    /// Calls `each` with every value at this path as text, for an index or a metric's label. That is
    /// the content of a string, or the JSON of any other value. A list gives one for each element.
    pub fn texts(
        &self,
        object: &Object<impl Cacheable>,
        mut each: impl FnMut(&str),
    ) -> Result<(), Error> {
        self.visit(object, &mut |node| {
            let mut give = |node: Option<Node<'_>>| {
                node.map(Node::text).transpose()?.inspect(|text| each(text));
                Ok(Continue(()))
            };
            match node {
                Some(list) if list.is_array() => list.elements(give).map(Continue),
                _ => give(node),
            }
        })
    }

    fn new(steps: Vec<Step>) -> Self {
        let checked = OnceLock::new();
        Self { steps, checked }
    }

    fn visit<T>(
        &self,
        object: &Object<T>,
        found: &mut dyn FnMut(Option<Node<'_>>) -> Flow,
    ) -> Result<(), Error> {
        Object::readable(object, ErrorKind::InvalidPath)?.with_content(|content| {
            let lender = Lender::default();
            let context = Context::new(Lending::to_owner(&lender));
            follow(&self.steps, self.root(content, &context)?, &mut |node| {
                found(node)
            })
            .map(drop)
        })
    }

    /// The node of a whole object. It fails if that object's kind cannot have this path.
    fn root<'a>(&self, content: &Content<'a>, context: &'a Context<'a>) -> Result<Node<'a>, Error> {
        let root = Node::root(content, context)?;
        let is_built_in =
            content.encoding == Encoding::Protobuf || schema::knows(content.api_version);
        self.check_kind(schema::find(content.api_version, content.kind).filter(|_| is_built_in))?;
        Ok(root)
    }

    /// Checks the path against a built-in kind's schema. For any other kind (`None`), only a path
    /// into `metadata` can be checked, since that is the same for all kinds.
    fn check_kind(&self, kind: Option<&'static Message>) -> Result<(), Error> {
        let kind = kind.or_else(|| match self.steps.first() {
            Some(Step::Member(name)) if name == "metadata" => {
                schema::find("meta.k8s.io/v1", "PartialObjectMetadata")
            }
            _ => None,
        });
        let is_checked = |kind| self.checked.get().is_some_and(|k| std::ptr::eq(*k, kind));
        if let Some(kind) = kind.filter(|kind| !is_checked(*kind)) {
            spelling::check(&self.steps, kind)?;
            self.checked.get_or_init(|| kind);
        }
        Ok(())
    }

    /// Decodes what the path has found. An empty place is left out, unless `V` can be absent.
    fn read<V: DeserializeOwned>(&self, node: Option<Node<'_>>) -> Result<Option<V>, Error> {
        let Some(node) = node else {
            return Ok(V::deserialize(Absent).ok());
        };
        let blame = |error: Error| Error::new(error.kind(), format_args!("{self}: {error}"));
        node.decode().map(Some).map_err(blame)
    }
}

/// Calls `found` with each node that `steps` lead to, until it says to stop. It gets `None` for an
/// element that was taken and leads nowhere, unless a later `[*]` follows, whose elements are then
/// the ones that keep their places.
fn follow<'a>(steps: &[Step], node: Node<'a>, found: &mut Found<'_, 'a>) -> Flow {
    let Some((step, rest)) = steps.split_first() else {
        return found(Some(node));
    };
    let mut flow = Continue(());
    let mut go_on = |next: Option<Node<'a>>| {
        let mut is_empty = matches!(step, Step::Every | Step::Matching(..));
        if let Some(next) = next {
            flow = follow(rest, next, &mut |node| {
                is_empty = false;
                found(node)
            })?;
        }
        if is_empty && !rest.contains(&Step::Every) {
            flow = found(None)?;
        }
        Ok(flow)
    };
    match step {
        Step::Member(name) => return go_on(node.member(name)?),
        Step::Every if node.is_object() => node.members(|_, value| go_on(Some(value)))?,
        Step::Every => node.elements(go_on)?,
        Step::Position(wanted) => {
            let mut positions = 0..;
            node.elements(|element| match positions.next() == Some(*wanted) {
                true => go_on(element).map(|_| Break(())),
                false => Ok(Continue(())),
            })?;
        }
        Step::Matching(key, wanted) => node.elements(|element| {
            let value = element.map(|element| element.member(key)).transpose()?;
            let text = value.flatten().map(Node::text).transpose()?;
            match text.as_deref() == Some(wanted) {
                true => go_on(element),
                false => Ok(Continue(())),
            }
        })?,
    }
    Ok(flow)
}

type Found<'f, 'a> = dyn FnMut(Option<Node<'a>>) -> Flow + 'f;

/// Collects the nodes that `steps` lead to, each with its *place*: a hash of the keys and positions
/// that `[*]` took on the way there. So a value that moves to another key or element is noticed.
fn locate<'a>(
    steps: &[Step],
    (place, node): (u64, Node<'a>),
    hasher: &RandomState,
    found: &mut Vec<(u64, Node<'a>)>,
) -> Result<(), Error> {
    let every = steps.iter().position(|step| *step == Step::Every);
    let mut arrived = |node: Option<Node<'a>>| {
        let Some(node) = node else {
            return Ok(Continue(()));
        };
        let Some(every) = every else {
            found.push((place, node));
            return Ok(Continue(()));
        };
        let mut enter = |place, part| locate(&steps[every + 1..], (place, part), hasher, found);
        node.members(|key, value| enter(hasher.hash_one((place, key)), value).map(Continue))?;
        let mut positions = 0_usize..;
        node.elements(|element| {
            let place = hasher.hash_one((place, positions.next()));
            element.map_or(Ok(()), |e| enter(place, e)).map(Continue)
        })
        .map(Continue)
    };
    follow(&steps[..every.unwrap_or(steps.len())], node, &mut arrived).map(drop)
}

/// Shows `compare` the wire bytes of two objects.
fn with_pair<T, R>(
    old: &Object<T>,
    new: &Object<T>,
    compare: impl for<'a> FnOnce([&Content<'a>; 2], &'a Context<'a>) -> Result<R, Error>,
) -> Result<R, Error> {
    let [old, new] = [old, new].map(|object| Object::readable(object, ErrorKind::InvalidPath));
    let lender = Lender::default();
    old?.with_content(|old| {
        new?.with_content(|new| compare([old, new], &Context::new(Lending::to_owner(&lender))))
    })
}

impl FromStr for FieldPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        syntax::parse(text).map(Self::new)
    }
}

/// Writes the path in the syntax that `parse` reads.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        syntax::write(&self.steps, &mut text)?;
        f.pad(&text)
    }
}

impl fmt::Debug for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FieldPath({self})")
    }
}

impl PartialEq for FieldPath {
    fn eq(&self, other: &Self) -> bool {
        self.steps == other.steps
    }
}

impl Eq for FieldPath {}

impl Hash for FieldPath {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.steps.hash(state);
    }
}
