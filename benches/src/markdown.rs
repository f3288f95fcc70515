//! Results as Markdown tables.

/// A figure to about three digits.
pub fn figure(value: f64) -> String {
    let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    format!("{value:.decimals$}")
}

/// A table whose columns line up. Every row has a cell for each title in `head`.
pub fn table(head: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, head.iter().map(ToString::to_string).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..head.len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(&widths) {
            text += &format!("| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}

/// How our cost compares with a peer's, such as `3.00x less`.
pub fn times_less(ours: f64, theirs: f64) -> String {
    // A small run may not reach a tick of CPU, nor grow by more than the noise.
    if ours <= 0.0 || theirs <= 0.0 {
        return "-".into();
    }
    match theirs >= ours {
        true => format!("{}x less", figure(theirs / ours)),
        false => format!("{}x more", figure(ours / theirs)),
    }
}
