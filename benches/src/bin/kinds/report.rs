//! The costs of each kind as lines of JSON, or as tables with each target's verdict.

use kinformer_benches::markdown::{at_most, figure, table, times_less};
use serde_json::json;

use crate::kinds::WIRE_FACTOR;
use crate::measure::{Cost, Costs};

pub(crate) fn json(costs: &Costs) -> String {
    let line = |cost: &Cost| {
        let line = json!({
            "kind": costs.kind.plural,
            "client": cost.client,
            "objects": costs.objects,
            "encoding": costs.encoding,
            "wire_bytes": costs.wire_bytes.round(),
            "sync_cpu_s": cost.sync_cpu_s,
            "rss_mb": cost.rss_mb,
            "empty_rss_mb": cost.empty_rss_mb,
            "rss_bytes_per_object": cost.rss_bytes.round(),
            "heap_bytes_per_object": cost.heap_bytes.round(),
        });
        format!("{line}\n")
    };
    clients(costs).map(line).concat()
}

pub(crate) fn tables(results: &[Costs]) -> String {
    let corpus = results.iter().map(|costs| {
        vec![
            costs.kind.plural.into(),
            costs.objects.to_string(),
            costs.encoding.clone(),
            format!("{:.0}", costs.wire_bytes),
        ]
    });
    let corpus = table(
        &["Kind", "Objects", "Encoding", "Wire bytes each"],
        corpus.collect(),
    );
    let head = [
        "Kind",
        "Client",
        "Sync CPU s",
        "RSS MB",
        "Empty RSS MB",
        "RSS bytes each",
        "Heap bytes each",
    ];
    let costs = table(&head, results.iter().flat_map(rows).collect());
    let head = ["Kind", "Measure", "Against", "Result", "Target", "Verdict"];
    let verdicts = table(&head, results.iter().flat_map(checks).collect());
    [corpus, costs, verdicts].join("\n")
}

fn clients(costs: &Costs) -> [&Cost; 3] {
    [&costs.client_go, &costs.packed, &costs.header]
}

fn rows(costs: &Costs) -> [Vec<String>; 3] {
    clients(costs).map(|cost| {
        vec![
            costs.kind.plural.into(),
            cost.client.into(),
            figure(cost.sync_cpu_s),
            figure(cost.rss_mb),
            figure(cost.empty_rss_mb),
            format!("{:.0}", cost.rss_bytes),
            format!("{:.0}", cost.heap_bytes),
        ]
    })
}

/// A line for each target of `packed`. Those on memory are judged both by RSS and by live heap.
fn checks(costs: &Costs) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    let mut check = |measure: &str, against: &str, judged: [String; 3]| {
        let labels = [costs.kind.plural, measure, against].map(String::from);
        lines.push([labels, judged].concat());
    };
    if let Some(times) = costs.kind.cpu {
        let [theirs, ours, _] = clients(costs).map(|cost| cost.sync_cpu_s);
        check("Sync CPU s", "client-go", times_less(ours, theirs, times));
    }
    for (measure, [theirs, ours, header]) in [
        ("RSS bytes each", clients(costs).map(|c| c.rss_bytes)),
        ("Heap bytes each", clients(costs).map(|c| c.heap_bytes)),
    ] {
        if let Some(times) = costs.kind.memory {
            check(measure, "client-go", times_less(ours, theirs, times));
        }
        let against = format!("{WIRE_FACTOR}x wire + header");
        let limit = WIRE_FACTOR * costs.wire_bytes + header;
        check(measure, &against, at_most(ours, limit));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::KINDS;

    fn judge(plural: &str) -> Vec<String> {
        let cost = |sync_cpu_s, rss_bytes, heap_bytes| Cost {
            client: "",
            sync_cpu_s,
            rss_mb: 0.0,
            empty_rss_mb: 0.0,
            rss_bytes,
            heap_bytes,
        };
        let lines = checks(&Costs {
            kind: KINDS.iter().find(|kind| kind.plural == plural).unwrap(),
            objects: 1,
            encoding: String::new(),
            wire_bytes: 1000.0,
            client_go: cost(1.0, 30_000.0, 14_000.0),
            packed: cost(0.0, 1500.0, 1000.0),
            header: cost(0.0, 300.0, 200.0),
        });
        lines.iter().map(|cells| cells[1..].join("|")).collect()
    }

    #[test]
    fn each_kind_is_judged_by_its_own_targets() {
        let expected = [
            "Sync CPU s|client-go|-|10x less|too small to tell",
            "RSS bytes each|client-go|20.0x less|15x less|met",
            "RSS bytes each|1.15x wire + header|1500|at most 1450|MISSED",
            "Heap bytes each|client-go|14.0x less|15x less|MISSED",
            "Heap bytes each|1.15x wire + header|1000|at most 1350|met",
        ];
        assert_eq!(judge("certificates"), expected);
        assert_eq!(judge("secrets"), [expected[2], expected[4]]);
    }
}
