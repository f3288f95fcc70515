//! Made-up writes, to test the rule for fights and the limits on memory.

use super::*;

fn id(name: &str) -> ObjectId {
    ObjectId {
        resource: "configmaps".into(),
        namespace: "shop".into(),
        name: name.into(),
    }
}

/// An update of `data.mode` from one number to another. An empty writer is an unknown one.
pub(crate) fn update(name: &str, writer: &str, old: u32, new: u32) -> Write {
    let fingerprint = |value: u32| serde_json::from_str(&value.to_string()).unwrap();
    let writer = (!writer.is_empty()).then(|| Name::from(writer));
    Write {
        object: id(name),
        verb: Verb::Update,
        family: None,
        bytes: Some(100),
        writers: Vec::from_iter(writer.clone()),
        fields: vec![FieldWrite {
            path: "data.mode".into(),
            writer,
            values: Some((fingerprint(old), fingerprint(new))),
        }],
    }
}

/// Plays writes such as `x1 y2`, in which manager `x` writes 1 and `y` writes 2, on a field that is 0.
fn play(script: &str, pause: Second) -> Tally {
    let (mut tally, mut value) = (Tally::default(), 0);
    for (step, word) in (0..).zip(script.split(' ')) {
        let (writer, new) = word.split_at(word.len() - 1);
        let old = std::mem::replace(&mut value, new.parse().unwrap());
        tally.record(&update("a", writer, old, value), step * pause);
    }
    tally
}

fn mark(tally: &Tally, now: Option<Second>) -> Option<Mark> {
    tally.objects.get(&id("a")).unwrap().activity.mark(now)
}

#[test]
fn a_fight_is_managers_undoing_each_other_again_and_again() {
    for (script, expected) in [
        ("x1 y0 x1 y0", Some(Mark::Fight)),
        ("x1 y2 z0 x1 y2", Some(Mark::Fight)),
        // One side writes something new each time, and the other puts its value back.
        ("x1 y0 x2 y0 x3 y0", Some(Mark::Fight)),
        ("x1 x0 x1 x0 x1 x0", Some(Mark::Flips)),
        ("1 0 1 0 1 0", Some(Mark::Flips)),
        ("x1 0 x1 0 x1 0", Some(Mark::Flips)),
        ("x1 y2 x3 y4 x5 y6 x7 y8 x9", None),
        ("x1 y0", None),
    ] {
        assert_eq!(mark(&play(script, 1), None), expected, "{script}");
    }
}

#[test]
fn a_slow_fight_counts_but_rare_reverts_do_not() {
    let script = "x1 y0 x1 y0 x1 y0";
    assert_eq!(mark(&play(script, 600), None), Some(Mark::Fight));
    assert_eq!(mark(&play(script, 3600), None), None);
}

#[test]
fn a_fight_that_is_over_leaves_the_screen_but_not_the_report() {
    let tally = play("x1 y0 x1 y0", 1);
    assert_eq!(mark(&tally, Some(60)), Some(Mark::Fight));
    assert_eq!(mark(&tally, Some(3600)), None);
    assert_eq!(mark(&tally, None), Some(Mark::Fight));
}

#[test]
fn an_object_that_is_recreated_and_lives_the_same_life_does_not_flip() {
    let mut tally = Tally::default();
    for now in 0..10 {
        let mut create = update("a", "x", 0, 0);
        (create.verb, create.fields) = (Verb::Create, Vec::new());
        for write in [create, update("a", "x", 0, 1), update("a", "y", 1, 2)] {
            tally.record(&write, now);
        }
    }
    assert_eq!(mark(&tally, None), None);
}

#[test]
fn rates_and_graphs_cover_the_last_minute() {
    let mut meter = Meter::default();
    [0, 50, 50, 85, 100]
        .into_iter()
        .for_each(|now| meter.add(Some(10), now));
    let amounts = [
        meter.total(),
        meter.last_minute(100),
        meter.last_minute(160),
    ];
    assert_eq!(
        amounts.map(|a| (a.changes, a.bytes)),
        [(5, 50), (4, 40), (0, 0)]
    );
    assert_eq!(meter.history(100, 6), [2, 0, 0, 0, 1, 1]);
}

/// Each object has a name, a namespace, a manager and a path of its own, and changes once.
fn churn(tally: &mut Tally, numbers: std::ops::Range<u32>) {
    for number in numbers {
        let unique = format!("{number:08}");
        let mut write = update(&unique, &unique, 0, 1);
        (write.object.namespace, write.fields[0].path) = ((*unique).into(), (*unique).into());
        tally.record(&write, number / 100);
        // And one object gets all those managers and paths.
        write.object = id("hub");
        tally.record(&write, number / 100);
    }
}

#[test]
fn memory_stays_bounded_while_names_come_and_go() {
    let peak = |objects| {
        allocation_counter::measure(|| churn(&mut Tally::default(), 0..objects)).bytes_max
    };
    let (early, late) = (peak(10_000), peak(40_000));
    assert!(late < early * 11 / 10, "{early} grew to {late}");
}

#[test]
fn a_rollout_of_objects_with_many_fields_takes_little_memory() {
    let heap = allocation_counter::measure(|| {
        let mut tally = Tally::default();
        for number in 0..2000 {
            let mut write = update(&format!("pod-{number}"), "kubelet", 0, 1);
            let values = write.fields[0].values;
            write.fields = Vec::from_iter((0..MAX_FIELDS).map(|field| FieldWrite {
                path: (*format!("status.containerStatuses[name=app].field{field}")).into(),
                writer: Some("kubelet".into()),
                values,
            }));
            tally.record(&write, number / 100);
        }
    });
    assert!(heap.bytes_max < 20_000_000, "{heap:?}");
}

#[test]
fn a_flood_drowns_neither_an_old_heavy_writer_nor_a_new_one() {
    let mut tally = play("x1 y0 x1 y0 x1 y0", 0);
    churn(&mut tally, 0..10_000);
    for round in 0..10 {
        tally.record(&update("new", "x", round, round + 1), 100 + round * 10);
        churn(&mut tally, 10_000 + round * 1000..11_000 + round * 1000);
    }
    let changes = |name| tally.objects.get(&id(name)).unwrap().total();
    assert_eq!((changes("a"), changes("new")), (6, 10));
    assert_eq!(tally.all.total(), 40_016);
    let kept = tally.objects.iter().count() as u64;
    assert_eq!(kept + tally.objects.forgotten(), 20_003);
}

#[test]
fn a_slow_fight_outlasts_a_flood_of_busier_objects() {
    let mut tally = play("x1 y0 x1 y0", 0);
    for number in 0..2 * MAX_OBJECTS {
        for step in 0..5 {
            tally.record(&update(&number.to_string(), "z", step, step + 1), 100);
        }
    }
    assert!(tally.objects.forgotten() > 0);
    assert_eq!(mark(&tally, None), Some(Mark::Fight));
}
