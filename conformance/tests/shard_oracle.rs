//! `kinformer-sharding` against the API server's own parser and matcher.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use fastrand::Rng;
use kinformer::sharding::ShardField::{Namespace, Uid};
use kinformer::sharding::{ShardSelector, hash};
use kinformer_conformance::go_command;
use serde::{Deserialize, Serialize};
use serde_json::json;

const END: u128 = 1 << 64;
const HALF: &str = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')";

#[derive(Serialize)]
struct Object {
    namespace: String,
    uid: String,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Accepted {
    printed: String,
    matches: Vec<bool>,
}

struct Oracle {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Oracle {
    fn start() -> Self {
        let mut command = Command::new(go_command("shardoracle"));
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        Self { process, answers }
    }

    fn ask(&mut self, selector: &str, objects: &[Object]) -> Option<Accepted> {
        let question = json!({"selector": selector, "objects": objects}).to_string() + "\n";
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(question.as_bytes())
            .unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        (!line.starts_with(r#"{"error":"#)).then(|| serde_json::from_str(&line).unwrap())
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // `wait` closes its input first, which ends it.
        self.process.wait().unwrap();
    }
}

fn ours(selector: &str, objects: &[Object]) -> Option<Accepted> {
    let selector: ShardSelector = selector.parse().ok()?;
    let matches = objects
        .iter()
        .map(|object| selector.matches(&object.namespace, &object.uid));
    Some(Accepted {
        printed: selector.to_string(),
        matches: matches.collect(),
    })
}

fn objects(rng: &mut Rng) -> Vec<Object> {
    let mut value = || match rng.u8(..8) {
        0 => String::new(),
        1 => (0..rng.usize(..9)).map(|_| rng.char(..)).collect(),
        2..5 => format!("team-{}", rng.u8(..)),
        _ => format!("{:032x}", rng.u128(..)),
    };
    (0..20)
        .map(|_| Object {
            namespace: value(),
            uid: value(),
        })
        .collect()
}

/// Up to four ranges in any spacing, whose bounds often lie on or beside an object's hash.
fn selector(rng: &mut Rng, objects: &[Object]) -> String {
    let field = rng.choice(["uid", "namespace"]).unwrap();
    let mut tokens = Vec::new();
    for _ in 0..rng.usize(1..5) {
        let mut bounds = [(); 2].map(|()| {
            let object = rng.choice(objects).unwrap();
            let near = hash(if field == "uid" {
                &object.uid
            } else {
                &object.namespace
            });
            match rng.u8(..6) {
                0 => rng.choice([0, 1, END - 1, END]).unwrap(),
                1 => rng.u128(..END) >> rng.u8(..64),
                _ => u128::from(near) + rng.u128(..3) - 1,
            }
        });
        bounds.sort();
        let [low, high] = bounds.map(|bound| {
            let quote = rng.choice(['\'', '"']).unwrap();
            format!("{quote}0x{bound:016x}{quote}")
        });
        let path = format!("object.metadata.{field}");
        tokens
            .extend(["||", "shardRange", "(", &path, ",", &low, ",", &high, ")"].map(String::from));
    }
    let spaces = ["", "", " ", "\t", "\r\n", "\x0c  "];
    tokens[1..]
        .iter()
        .flat_map(|token| [rng.choice(spaces).unwrap(), token])
        .collect()
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn upstream_accepts_and_echoes_whatever_we_print() {
    let (mut oracle, mut rng) = (Oracle::start(), Rng::with_seed(1));
    let objects = objects(&mut rng);
    let longest = format!(
        "shardRange(object.metadata.namespace, '0x{:016x}', '0x{END:x}')",
        0
    );
    let mut selectors = vec![vec![longest; 1000].join("||").parse().unwrap()];
    for field in [Uid, Namespace] {
        for count in 1..=24 {
            selectors
                .extend((0..count).map(|index| ShardSelector::nth(field, index, count).unwrap()));
            let keys = objects
                .iter()
                .map(|object| (&object.namespace, rng.u64(..1000)));
            selectors.extend(ShardSelector::balanced(field, keys, count).unwrap());
        }
        selectors
            .extend([0, u32::MAX - 1].map(|i| ShardSelector::nth(field, i, u32::MAX).unwrap()));
    }
    for selector in selectors {
        let text = selector.to_string();
        let theirs = oracle
            .ask(&text, &objects)
            .unwrap_or_else(|| panic!("refused: {text}"));
        assert_eq!(theirs.printed, text);
        assert_eq!(Some(theirs), ours(&text, &objects), "{text}");
    }
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn we_agree_on_generated_selectors_and_objects() {
    let mut oracle = Oracle::start();
    let mut accepted = 0;
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let objects = objects(&mut rng);
        let text = selector(&mut rng, &objects);
        let theirs = oracle.ask(&text, &objects);
        assert_eq!(ours(&text, &objects), theirs, "seed {seed}: {text:?}");
        accepted += usize::from(theirs.is_some());
    }
    // The rest have an empty range.
    assert!((4000..5000).contains(&accepted), "{accepted}");
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn we_accept_no_damaged_selector_that_upstream_refuses() {
    let mut oracle = Oracle::start();
    let alphabet: Vec<char> = "'\"(),|&!.0019afFxXr\\/`-+ \n\x0b\u{a0}é".chars().collect();
    let mut accepted = 0;
    for seed in 0..50_000 {
        let mut rng = Rng::with_seed(seed);
        let objects = objects(&mut rng);
        let mut chars: Vec<char> = selector(&mut rng, &objects).chars().collect();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..chars.len());
            let new = (rng.u8(..4) > 0).then(|| *rng.choice(&alphabet).unwrap());
            chars.splice(at..at + rng.usize(..2), new);
        }
        let text = String::from_iter(chars);
        if let Some(ours) = ours(&text, &objects) {
            assert_eq!(
                Some(ours),
                oracle.ask(&text, &objects),
                "seed {seed}: {text:?}"
            );
            accepted += 1;
        }
    }
    assert!(accepted > 2000, "{accepted}");
}

/// The server reads a selector with a CEL parser, so it takes more spellings than kinformer does. This
/// list is the record of them: extra parentheses, comments, spaces or backquotes in the field, raw and
/// triple-quoted strings, escapes, a receiver, operators that cancel out, unusual whitespace at either
/// end, and more than 1,000 ranges.
#[test]
#[ignore = "needs Go: run conformance/run"]
fn these_cel_spellings_are_accepted_upstream_and_refused_here() {
    let mut oracle = Oracle::start();
    let low = |spelling| HALF.replace("'0x0000000000000000'", spelling);
    let field = |spelling| HALF.replace("object.metadata.uid", spelling);
    for text in [
        format!("({HALF})"),
        field("(object.metadata).uid"),
        low("('0x0000000000000000')"),
        format!("{HALF} // the lower half"),
        field("object . metadata . uid"),
        field("object.metadata.`uid`"),
        low("r'0x0000000000000000'"),
        low("'''0x0000000000000000'''"),
        low(r"'\x30x0000000000000000'"),
        format!("anything.{HALF}"),
        format!("!!{HALF}"),
        format!("--{HALF}"),
        format!("\u{a0}{HALF}\x0b"),
        vec![HALF; 1001].join(" || "),
    ] {
        assert!(ours(&text, &[]).is_none(), "{text}");
        let theirs = oracle
            .ask(&text, &[])
            .unwrap_or_else(|| panic!("refused: {text}"));
        assert!(theirs.printed.starts_with(HALF), "{text}");
    }
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn these_mistakes_are_refused_by_both() {
    let mut oracle = Oracle::start();
    let high = |spelling| HALF.replace("'0x8000000000000000'", spelling);
    for text in [
        String::new(),
        high("'0x8'"),
        high("'0xA000000000000000'"),
        high("'0X8000000000000000'"),
        high("'0x08000000000000000'"),
        high("'0x10000000000000001'"),
        high("'0x0000000000000000'"),
        high("0x8000000000000000u"),
        high("b'0x8000000000000000'"),
        high("'0x8000000000000000',"),
        HALF.replace("uid", "name"),
        HALF.replace("object", ".object"),
        HALF.replace("object.", ""),
        format!("!{HALF}"),
        format!("{HALF} && {HALF}"),
        format!("{HALF} || {}", HALF.replace("uid", "namespace")),
    ] {
        assert_eq!(
            (ours(&text, &[]), oracle.ask(&text, &[])),
            (None, None),
            "{text}"
        );
    }
}
