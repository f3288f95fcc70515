//! What happened in a run, in a few lines.

use std::fmt::{Display, Write};
use std::time::Duration;

/// A longer story loses its middle.
const MAX_LINES: usize = 40;

#[derive(Default)]
pub(super) struct Story(Vec<Line>);

struct Line {
    step: usize,
    time: Duration,
    text: String,
    repeats: usize,
}

impl Story {
    pub(super) fn add(&mut self, step: usize, time: Duration, text: impl Display) {
        let text = text.to_string();
        match self.0.last_mut() {
            Some(last) if last.text == text => last.repeats += 1,
            _ => self.0.push(Line {
                step,
                time,
                text,
                repeats: 1,
            }),
        }
    }

    /// Tells it from the start of a step.
    pub(super) fn tell(&self, from: usize) -> String {
        let lines: Vec<_> = self.0.iter().filter(|line| line.step >= from).collect();
        let left_out = MAX_LINES / 2..lines.len().saturating_sub(MAX_LINES / 2);
        let mut story = String::new();
        for (n, line) in lines.iter().enumerate() {
            let (seconds, text) = (line.time.as_secs_f64(), &line.text);
            // Writing to a string cannot fail.
            _ = match line.repeats {
                _ if n == left_out.start && !left_out.is_empty() => {
                    writeln!(story, "{:>10}  {} more lines", "...", left_out.len())
                }
                _ if left_out.contains(&n) => Ok(()),
                1 => writeln!(story, "{seconds:8.1} s  {text}"),
                repeats => writeln!(story, "{seconds:8.1} s  {text} ({repeats} times)"),
            };
        }
        story
    }
}
