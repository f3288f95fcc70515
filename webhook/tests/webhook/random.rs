//! Random changes, by a type that knows a random part of the object. A mutation or a conversion
//! gives just what the same change gives to a type that knows everything, or it fails with a path.

use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;
use kinformer_webhook::Conversions;
use serde_json::Map;

use super::carrying::converted;
use super::mutation::mutated;
use super::*;

const FIELDS: [&str; 8] = [
    "name", "size", "note", "left", "right", "items", "others", "map",
];

thread_local! {
    /// A bit for each of `FIELDS` that `Node` has.
    static KNOWN: Cell<u8> = const { Cell::new(0) };
}

fn knows(field: &str) -> bool {
    let position = FIELDS.iter().position(|name| *name == field);
    position.is_some_and(|bit| KNOWN.get() >> bit & 1 == 1)
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, remote = "Self")]
struct Node {
    name: Option<String>,
    size: Option<u64>,
    note: Option<String>,
    left: Option<Box<Node>>,
    right: Option<Box<Node>>,
    items: Vec<Node>,
    others: Vec<Node>,
    map: BTreeMap<String, Node>,
    /// What the type lacks. It is never written, but goes wherever the node goes.
    #[serde(skip)]
    hidden: Map<String, Value>,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: serde::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let members = Map::deserialize(json)?.into_iter();
        let (known, hidden): (Map<_, _>, _) = members.partition(|(name, _)| knows(name));
        let known = Self::deserialize(Value::from(known)).map_err(serde::de::Error::custom)?;
        Ok(Self { hidden, ..known })
    }
}

/// Leaves the fields that it lacks unmentioned, as a smaller struct would.
impl Serialize for Node {
    fn serialize<S: serde::Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut node = json.serialize_struct("Node", 8)?;
        macro_rules! write {
            ($($field:ident if $is_set:expr),*) => {$(
                match (knows(stringify!($field)), $is_set) {
                    (true, true) => node.serialize_field(stringify!($field), &self.$field)?,
                    (true, false) => node.skip_field(stringify!($field))?,
                    (false, _) => {}
                }
            )*};
        }
        write!(name if true, size if true, note if true, left if true, right if true);
        write!(items if true, others if !self.others.is_empty(), map if true);
        node.end()
    }
}

/// Where a node is, or can be put, in its parent.
#[derive(Clone, Debug, PartialEq)]
enum Slot {
    Field(&'static str),
    Item(&'static str, usize),
    Key(String),
}

impl Node {
    fn new(rng: &mut Rng) -> Self {
        let mut node = Self::default();
        (FIELDS[..3].iter()).for_each(|field| node.edit(rng, &[field]));
        node
    }

    /// With what the type lacks.
    fn whole(&self) -> Value {
        let list = |nodes: &[Self]| Value::from_iter(nodes.iter().map(Self::whole));
        let map = Value::from_iter(self.map.iter().map(|(key, node)| (key, node.whole())));
        let mut whole = json!({
            "name": self.name, "size": self.size, "note": self.note, "map": map,
            "left": self.left.as_deref().map(Self::whole), "right": self.right.as_deref().map(Self::whole),
            "items": list(&self.items), "others": list(&self.others),
        });
        whole.as_object_mut().unwrap().extend(self.hidden.clone());
        tidy(whole)
    }

    /// The ways to this node and to all below it.
    fn places(&mut self) -> Vec<Vec<Slot>> {
        let fields = [("left", &self.left), ("right", &self.right)].into_iter();
        let fields = fields.filter_map(|(name, node)| node.as_ref().map(|_| Slot::Field(name)));
        let items = (0..self.items.len()).map(|index| Slot::Item("items", index));
        let others = (0..self.others.len()).map(|index| Slot::Item("others", index));
        let keys = self.map.keys().cloned().map(Slot::Key);
        let mut places = vec![Vec::new()];
        for slot in Vec::from_iter(fields.chain(items).chain(others).chain(keys)) {
            let below = self.at(std::slice::from_ref(&slot)).places().into_iter();
            places.extend(below.map(|place| [vec![slot.clone()], place].concat()));
        }
        places
    }

    fn at(&mut self, place: &[Slot]) -> &mut Self {
        place.iter().fold(self, |node, slot| match slot {
            Slot::Field(name) => node.field(name).as_mut().unwrap(),
            Slot::Item(name, index) => &mut node.list(name)[*index],
            Slot::Key(key) => node.map.get_mut(key).unwrap(),
        })
    }

    fn field(&mut self, name: &str) -> &mut Option<Box<Self>> {
        match name {
            "left" => &mut self.left,
            _ => &mut self.right,
        }
    }

    fn list(&mut self, name: &str) -> &mut Vec<Self> {
        match name {
            "items" => &mut self.items,
            _ => &mut self.others,
        }
    }

    fn take(&mut self, place: &[Slot]) -> Self {
        let (slot, parent) = place.split_last().unwrap();
        let parent = self.at(parent);
        match slot {
            Slot::Field(name) => *parent.field(name).take().unwrap(),
            Slot::Item(name, index) => parent.list(name).remove(*index),
            Slot::Key(key) => parent.map.remove(key).unwrap(),
        }
    }

    /// Puts a node in any vacant place that the type has.
    fn put(&mut self, rng: &mut Rng, node: Self) {
        let place = rng.choice(self.places()).unwrap();
        let parent = self.at(&place);
        let is_vacant = |name: &&str| knows(name) && parent_lacks(parent, name);
        match rng.choice(Vec::from_iter(
            FIELDS[3..].iter().copied().filter(is_vacant),
        )) {
            Some(name @ ("left" | "right")) => *parent.field(name) = Some(node.into()),
            Some(name @ ("items" | "others")) => {
                let list = parent.list(name);
                list.insert(rng.usize(..=list.len()), node);
            }
            Some(_) => drop(parent.map.insert(format!("k/{}", rng.u64(..)), node)),
            None => {}
        }
    }

    /// Changes one scalar.
    fn edit(&mut self, rng: &mut Rng, fields: &[&str]) {
        match rng.choice(Vec::from_iter(fields.iter().filter(|name| knows(name)))) {
            Some(&"name") => self.name = Some(rng.u64(..).to_string()),
            Some(&"size") => self.size = Some(rng.u64(..)),
            Some(_) => self.note = Some(rng.u64(..).to_string()),
            None => {}
        }
    }
}

fn parent_lacks(parent: &Node, name: &str) -> bool {
    (name != "left" || parent.left.is_none()) && (name != "right" || parent.right.is_none())
}

/// Without nulls, and empty lists and maps.
fn tidy(value: Value) -> Value {
    match value {
        Value::Object(members) => (members.into_iter())
            .map(|(name, member)| (name, tidy(member)))
            .filter(|(_, it)| ![json!(null), json!([]), json!({})].contains(it))
            .collect(),
        Value::Array(items) => items.into_iter().map(tidy).collect(),
        scalar => scalar,
    }
}

fn any_node(rng: &mut Rng, depth: u8, has_extras: bool) -> Value {
    let mut node = json!({"name": rng.u64(..).to_string(), "size": rng.u64(..), "note": rng.u64(..).to_string()});
    if has_extras && rng.bool() {
        node["extra"] = json!([{"kept": rng.u64(..)}]);
    }
    for field in FIELDS[3..].iter().filter(|_| depth > 0) {
        let count = rng.usize(..4);
        let mut below = || any_node(rng, depth - 1, has_extras);
        node[field] = match (*field, count) {
            (_, 0 | 1) => continue,
            ("left" | "right", _) => below(),
            ("map", _) => (1..count).map(|n| (format!("~{n}"), below())).collect(),
            _ => (1..count).map(|_| below()).collect(),
        };
    }
    node
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Edit,
    Add,
    Remove,
    /// To another field, list or key.
    Move,
    RenameKey,
    RenameItem,
    Swap,
    /// Into a new node, which takes its place.
    Wrap,
    /// An item is renamed, and a new one gets its name.
    Usurp,
}

impl Change {
    const ALL: [Self; 9] = [
        Self::Edit,
        Self::Add,
        Self::Remove,
        Self::Move,
        Self::RenameKey,
        Self::RenameItem,
        Self::Swap,
        Self::Wrap,
        Self::Usurp,
    ];

    fn make(self, seed: u64, root: &mut Node) {
        let rng = &mut Rng::with_seed(!seed);
        let mut places = root.places().split_off(1);
        if self == Self::RenameKey {
            places.retain(|place| matches!(place.last(), Some(Slot::Key(_))));
        }
        if self == Self::Usurp {
            // With only a name to show, the views would be those of an insertion.
            let is_seen = knows("size") || knows("note");
            places.retain(|place| is_seen && matches!(place.last(), Some(Slot::Item(..))));
        }
        let Some(place) = rng.choice(&places) else {
            return;
        };
        let edited = |mut node: Node, rng: &mut Rng| {
            if rng.bool() {
                node.edit(rng, &FIELDS[..3]);
            }
            node
        };
        match self {
            Self::Edit => root.at(place).edit(rng, &["size", "note"]),
            Self::RenameItem => root.at(place).edit(rng, &["name"]),
            Self::Remove => drop(root.take(place)),
            Self::Add => {
                let node = Node::new(rng);
                root.put(rng, node);
            }
            Self::Wrap if knows("left") => {
                let node = std::mem::replace(root.at(place), Node::new(rng));
                root.at(place).left = Some(node.into());
            }
            Self::Wrap => {}
            Self::Usurp => {
                let mut node = Node::new(rng);
                std::mem::swap(&mut node.name, &mut root.at(place).name);
                if let Some((Slot::Item(list, _), parent)) = place.split_last() {
                    root.at(parent).list(list).push(node);
                }
            }
            Self::Move => {
                let node = edited(root.take(place), rng);
                root.put(rng, node);
            }
            Self::RenameKey => {
                let node = edited(root.take(place), rng);
                let parent = root.at(&place[..place.len() - 1]);
                parent.map.insert("renamed".into(), node);
            }
            Self::Swap => {
                let other = rng.choice(&places).unwrap();
                if !other.starts_with(place) && !place.starts_with(other) {
                    let node = edited(root.at(place).clone(), rng);
                    *root.at(place) = std::mem::replace(root.at(other), node);
                }
            }
        }
    }
}

struct Case {
    seed: u64,
    change: Change,
    object: Value,
    expected: Value,
    is_all_known: bool,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        (0..1800).map(|seed| {
            let (mut rng, change) = (Rng::with_seed(seed), Change::ALL[seed as usize % 9]);
            let is_all_known = rng.u8(..8) == 0;
            // Two nodes of which the type shows nothing can change places unseen.
            let known = rng.u8(..) | rng.u8(..) | 1 << rng.u8(..3);
            KNOWN.set(if is_all_known { u8::MAX } else { known });
            let object = any_node(&mut rng, 2, !is_all_known);
            let mut node: Node = serde_json::from_value(object.clone()).unwrap();
            change.make(seed, &mut node);
            Self {
                seed,
                change,
                object,
                expected: node.whole(),
                is_all_known,
            }
        })
    }

    /// Whether it was refused. `plain` are the changes that must work if items have their names.
    fn check(&self, outcome: Result<Value, String>, plain: &[Change]) -> bool {
        let Self { seed, change, .. } = self;
        match outcome {
            Ok(result) => assert_eq!(tidy(result), self.expected, "seed {seed}, {change:?}"),
            Err(error) => {
                let is_plain = self.is_all_known || plain.contains(change) && knows("name");
                assert!(!is_plain, "seed {seed}, {change:?}: {error}");
                let names_path = FIELDS[3..]
                    .iter()
                    .any(|field| error.contains(&format!(" {field}")));
                assert!(error.contains("cannot keep") && names_path, "{error}");
                return true;
            }
        }
        false
    }
}

#[tokio::test]
async fn a_mutation_keeps_each_hidden_field_with_its_parent_or_fails() {
    let mut refused = 0;
    for case in Case::all() {
        let Case { seed, change, .. } = case;
        let outcome = mutated(&case.object, move |root| change.make(seed, root)).await;
        let outcome = outcome.map(|it| it.0).map_err(|error| error.to_string());
        refused += usize::from(case.check(outcome, &[Change::Edit, Change::Add, Change::Remove]));
    }
    assert!((350..1000).contains(&refused), "{refused}");
}

#[tokio::test]
async fn a_conversion_keeps_each_hidden_field_with_its_parent_or_fails() {
    let mut refused = 0;
    for case in Case::all() {
        let Case { seed, change, .. } = case;
        let steps = Conversions::new().step("x/v1", "x/v2", move |mut root: Node| {
            change.make(seed, &mut root);
            Ok(root)
        });
        let outcome = converted(steps, case.object.clone()).await;
        if let Ok(result) = &outcome {
            let count = |object: &Value| object.to_string().matches("kept").count();
            assert_eq!(count(result), count(&case.object), "seed {seed}");
        }
        refused += usize::from(case.check(outcome, &[Change::Edit, Change::Add]));
    }
    assert!((350..1150).contains(&refused), "{refused}");
}
