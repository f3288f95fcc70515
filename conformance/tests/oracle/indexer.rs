//! `Store` and its indexes against `Indexer`.

use std::collections::HashMap;

use fastrand::Rng;
use kinformer_store::Store;
use kinformer_watch::Sink;
use serde::Serialize;

use crate::history::{History, Item, LABEL_VALUES, NAMESPACES, Write, brief};
use crate::oracle::{Oracle, join, pick};

const SELECTORS: [&str; 4] = ["app=a", "!tier", "app in (b,c),zone", "zone!=b"];

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "camelCase")]
enum Step {
    Version,
    Get {
        key: String,
    },
    List,
    Namespace {
        text: &'static str,
    },
    Select {
        text: &'static str,
    },
    AddIndex {
        index: &'static str,
    },
    ByIndex {
        index: &'static str,
        text: String,
    },
    Values {
        index: &'static str,
    },
    #[serde(untagged)]
    Write(Write),
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn store_agrees_with_client_go() {
    Oracle::run("indexer", &["a b c", "west/a299:"], |oracle, rng| {
        let steps = generate(rng);
        let theirs = oracle.ask(&steps);
        oracle.compare(&steps, &ours(&steps), &theirs);
    });
}

fn generate(rng: &mut Rng) -> Vec<Step> {
    let names = if rng.u8(..200) == 0 {
        300
    } else {
        rng.u32(1..=4)
    };
    let mut history = History::new(names, rng.bool());
    let mut unused = vec!["app", "values", "version"];
    rng.shuffle(&mut unused);
    let (mut steps, mut indexes) = (Vec::new(), Vec::new());
    for _ in 0..rng.u8(..60) {
        steps.push(match (rng.u8(..20), rng.choice(indexes.clone())) {
            (0, _) => Step::Version,
            (1, _) => Step::Get {
                key: history.key(rng),
            },
            (2, _) => Step::Namespace {
                text: pick(rng, &NAMESPACES),
            },
            (3, _) => Step::Select {
                text: pick(rng, &SELECTORS),
            },
            (4..=5, _) if let Some(index) = unused.pop() => {
                indexes.push(index);
                Step::AddIndex { index }
            }
            (6, Some(index)) => Step::Values { index },
            (7..=8, Some(index)) => {
                let text = match index {
                    "version" => rng.u8(..40).to_string(),
                    _ => pick(rng, &LABEL_VALUES).to_owned(),
                };
                Step::ByIndex { index, text }
            }
            _ => Step::Write(history.next(rng)),
        });
    }
    steps.extend([Step::List, Step::Version]);
    for index in indexes {
        steps.push(Step::Values { index });
        steps.extend(LABEL_VALUES.map(|value| Step::ByIndex {
            index,
            text: value.to_owned(),
        }));
    }
    steps
}

fn values_of(index: &str, object: &Item) -> Vec<String> {
    let labels = object.header().labels();
    match index {
        "app" => labels.get("app").map(String::from).into_iter().collect(),
        "values" => labels.iter().map(|(_, value)| value.to_owned()).collect(),
        _ => vec![object.header().resource_version().to_string()],
    }
}

fn ours(steps: &[Step]) -> Vec<String> {
    let (store, mut writer) = Store::new();
    let mut indexes = HashMap::new();
    let briefs = |found: Vec<Item>| found.iter().map(brief).collect();
    let answer = |step: &Step| {
        let mut words: Vec<String> = match step {
            Step::Write(write) => {
                writer.push(write.change());
                Vec::new()
            }
            &Step::AddIndex { index } => {
                indexes.insert(index, store.index(move |object| values_of(index, object)));
                Vec::new()
            }
            Step::Version => vec![join(store.last_store_sync_resource_version(), "")],
            Step::Values { index } => indexes[index].values(),
            Step::Get { key } => briefs(Vec::from_iter(store.get(key.as_str()))),
            Step::List => briefs(store.list()),
            Step::Namespace { text } => briefs(store.list_namespace(text)),
            Step::Select { text } => briefs(store.select(&text.parse().unwrap())),
            Step::ByIndex { index, text } => briefs(indexes[index].get(text)),
        };
        words.sort();
        words.join(" ")
    };
    steps.iter().map(answer).collect()
}
