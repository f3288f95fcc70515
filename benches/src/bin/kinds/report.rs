//! The costs of each kind as lines of JSON, or as tables of figures and ratios.

use kinformer_benches::markdown::{figure, table, times_less};
use serde_json::json;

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
    let head = [
        "Packed, beside client-go",
        "Sync CPU s",
        "RSS bytes each",
        "Heap bytes each",
    ];
    let ratios = table(&head, results.iter().map(ratios).collect());
    [corpus, costs, ratios].join("\n")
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

fn ratios(costs: &Costs) -> Vec<String> {
    let (ours, theirs) = (&costs.packed, &costs.client_go);
    vec![
        costs.kind.plural.into(),
        times_less(ours.sync_cpu_s, theirs.sync_cpu_s),
        times_less(ours.rss_bytes, theirs.rss_bytes),
        times_less(ours.heap_bytes, theirs.heap_bytes),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::KINDS;

    #[test]
    fn a_ratio_says_which_way_it_goes_unless_a_figure_is_too_small() {
        let cost = |sync_cpu_s, rss_bytes, heap_bytes| Cost {
            client: "",
            sync_cpu_s,
            rss_mb: 0.0,
            empty_rss_mb: 0.0,
            rss_bytes,
            heap_bytes,
        };
        let cells = ratios(&Costs {
            kind: &KINDS[0],
            objects: 1,
            encoding: String::new(),
            wire_bytes: 1000.0,
            client_go: cost(1.0, 30_000.0, 500.0),
            packed: cost(0.0, 1500.0, 1000.0),
            header: cost(0.0, 300.0, 200.0),
        });
        assert_eq!(cells, ["nodes", "-", "20.0x less", "2.00x more"]);
    }
}
