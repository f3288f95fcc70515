//! Draws one frame: a status line, the tabs, the table with a pane on its selected row, and the keys.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};
use unicode_width::UnicodeWidthStr;

use super::rows::{self, Order, Row, Subject, Tab};
use super::view::View;
use crate::connection::Scope;
use crate::text::{self, counted, shorten, wrap};
use crate::top::board::Snapshot;
use crate::top::tally::{Amount, Mark, ObjectId, WINDOW};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Colour only repeats what the text says, so nothing is lost without it.
#[derive(Clone, Copy)]
pub(super) struct Palette {
    has_colors: bool,
}

impl Palette {
    pub(super) fn from_env() -> Self {
        let has_colors = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { has_colors }
    }

    fn color(self, color: Color) -> Style {
        match self.has_colors {
            true => Style::new().fg(color),
            false => Style::new(),
        }
    }

    fn mark(self, mark: Option<Mark>) -> Span<'static> {
        let style = match mark {
            Some(Mark::Fight) => self.color(Color::Red).bold(),
            Some(_) => self.color(Color::Yellow),
            None => Style::new(),
        };
        Span::styled(format!("{:5}", Mark::label(mark)), style)
    }
}

pub(super) fn draw(frame: &mut Frame<'_>, view: &mut View, board: &Snapshot, palette: Palette) {
    let line = Constraint::Length(1);
    let [status, tabs, body, keys] =
        Layout::vertical([line, line, Constraint::Fill(1), line]).areas(frame.area());
    let width = body.width.into();
    let painter = Painter {
        board,
        palette,
        width,
    };
    frame.render_widget(painter.status(view), status);
    frame.render_widget(painter.tabs(view), tabs);
    frame.render_widget(painter.keys(view), keys);
    if let Some(id) = view.opened.clone() {
        let area = painter.heading(frame, body, &id.to_string());
        scrolled(frame, area, view, painter.object(&id));
    } else if view.tab == Tab::Problems {
        let area = painter.heading(frame, body, "What the counts leave out");
        scrolled(frame, area, view, painter.problems());
    } else {
        painter.table(frame, body, view);
    }
}

fn scrolled(frame: &mut Frame<'_>, area: Rect, view: &mut View, lines: Vec<Line<'_>>) {
    view.page = area.height.into();
    view.scroll = view.scroll.min(lines.len().saturating_sub(view.page));
    let visible = Vec::from_iter(lines.into_iter().skip(view.scroll));
    frame.render_widget(Paragraph::new(visible), area);
}

struct Painter<'a> {
    board: &'a Snapshot,
    palette: Palette,
    width: usize,
}

/// The widths of the columns that adapt to the terminal.
struct Columns {
    name: usize,
    has_total: bool,
    graph: usize,
}

impl Painter<'_> {
    fn status(&self, view: &View) -> Line<'static> {
        let coverage = &self.board.coverage;
        let [changes, bytes] = self.rates(self.board.tally.all.meter.last_minute(self.board.now()));
        let (resources, objects) = (
            counted(coverage.watched, "resource"),
            counted(coverage.objects, "object"),
        );
        let state = match (view.is_paused, coverage.listing) {
            (true, _) => format!("PAUSED · {resources}, {objects}"),
            (_, 0) => format!("{resources}, {objects} · {changes} changes/s, {bytes}/s"),
            _ => coverage.progress(),
        };
        let room = self.width.saturating_sub(state.width() + 3);
        let scope = shorten(&self.board.scope.to_string(), room).into_owned();
        Line::from_iter([scope.bold(), " · ".into(), state.into()])
    }

    fn tabs(&self, view: &View) -> Line<'static> {
        let problems = self.board.coverage.problems.len();
        let tabs = (1..).zip(Tab::ALL).map(|(key, (tab, title))| {
            let span = match (tab, problems) {
                (Tab::Problems, 1..) => {
                    let style = self.palette.color(Color::Yellow);
                    Span::styled(format!(" {key} {title} ({problems}) "), style)
                }
                _ => format!(" {key} {title} ").into(),
            };
            if tab == view.tab {
                span.reversed()
            } else {
                span
            }
        });
        tabs.collect()
    }

    fn keys(&self, view: &View) -> Line<'static> {
        let sort = match view.order {
            Order::Changes => "sort by bytes",
            Order::Bytes => "sort by changes",
        };
        let mut keys = match view.opened.is_some() || view.tab == Tab::Problems {
            true => vec![("↑↓", "scroll")],
            false => vec![("↑↓", "select"), ("enter", "open"), ("s", sort)],
        };
        keys.extend((view.opened.is_some() || view.within.is_some()).then_some(("esc", "back")));
        keys.push(("p", if view.is_paused { "resume" } else { "pause" }));
        keys.extend([("1-6", "group"), ("q", "quit")]);
        let spans = |(key, action): (&'static str, _)| [key.bold(), format!(" {action}  ").dim()];
        keys.into_iter().flat_map(spans).collect()
    }

    /// Draws a rule with a title, and returns the area below it.
    fn heading(&self, frame: &mut Frame<'_>, area: Rect, title: &str) -> Rect {
        let title = format!(" {} ", shorten(title, self.width.saturating_sub(4)));
        let block =
            (Block::new().borders(Borders::TOP)).title(Line::from_iter(["─".into(), title.bold()]));
        frame.render_widget(&block, area);
        block.inner(area)
    }

    fn table(&self, frame: &mut Frame<'_>, area: Rect, view: &mut View) {
        let rows = view.rows(self.board);
        let [header, list, pane] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(3),
            Constraint::Fill(2),
        ])
        .areas(area);
        let columns = Columns::within(self.width);
        frame.render_widget(self.header(view, &columns), header);
        let position = view.position(&rows);
        let Some(selected) = rows.get(position) else {
            return frame.render_widget(Paragraph::new(self.nothing_yet()), list);
        };

        view.page = list.height.into();
        let first_that_shows_it = (position + 1).saturating_sub(view.page);
        let last_that_fills = rows.len().saturating_sub(view.page);
        view.scroll = view
            .scroll
            .min(last_that_fills)
            .min(position)
            .max(first_that_shows_it);
        let visible = rows.iter().enumerate().skip(view.scroll).take(view.page);
        let lines = visible.map(|(index, row)| self.row(row, &columns, index == position));
        frame.render_widget(Paragraph::new(Vec::from_iter(lines)), list);

        let pane = self.heading(frame, pane, &selected.subject.to_string());
        let height = usize::from(pane.height);
        let mut lines = match &selected.subject {
            Subject::Object(id) => self.object(id),
            group => {
                let members = rows::ranked(self.board, Tab::Objects, Some(group), view.order);
                let members = members.iter().take(height + 1);
                members.map(|row| self.row(row, &columns, false)).collect()
            }
        };
        if lines.len() > height {
            lines.truncate(height.saturating_sub(1));
            lines.push("  … enter shows the rest".dim().into());
        }
        frame.render_widget(Paragraph::new(lines), pane);
    }

    fn header(&self, view: &View, columns: &Columns) -> Line<'static> {
        let name = match (&view.within, view.tab) {
            (Some(group), _) => format!("OBJECTS OF {group}"),
            (_, Tab::Resources) => "RESOURCE".into(),
            (_, Tab::Namespaces) => "NAMESPACE".into(),
            (_, Tab::Managers) => "FIELD MANAGER".into(),
            (_, Tab::Fields) => "FIELD".into(),
            _ => "OBJECT".into(),
        };
        let rates = match view.order {
            Order::Changes => ["▾CHG/S", "BYTES/S"],
            Order::Bytes => ["CHG/S", "▾BYTES/S"],
        };
        let (name, numbers) = (columns.name(&name), columns.numbers(rates, "TOTAL"));
        format!("  {name}{:5}{numbers}LAST MINUTE", "")
            .bold()
            .into()
    }

    fn row(&self, row: &Row<'_>, columns: &Columns, is_selected: bool) -> Line<'static> {
        let (meter, now) = (&row.activity.meter, self.board.now());
        let [changes, bytes] = self.rates(row.last_minute);
        let history = meter.history(now, columns.graph);
        let peak = history.iter().copied().fold(1, u64::max);
        let bars = history
            .iter()
            .map(|count| BARS[(count * 8).div_ceil(peak) as usize]);
        let name = columns.name(&row.subject.to_string());
        Line::from_iter([
            match is_selected {
                true => format!("› {name}").bold(),
                false => format!("  {name}").into(),
            },
            self.palette.mark(row.activity.mark(Some(now))),
            (columns.numbers([&changes, &bytes], &meter.total().changes.to_string())).into(),
            Span::styled(String::from_iter(bars), self.palette.color(Color::Cyan)),
        ])
    }

    /// Each changed path in full, with its count and its writers.
    fn object(&self, id: &ObjectId) -> Vec<Line<'static>> {
        const INDENT: usize = 14;
        let Some(record) = self.board.tally.objects.get(id) else {
            return self.prose("It was quiet, and has made room for busier objects.");
        };
        let (mut lines, now) = (self.prose(&record.summary()), Some(self.board.now()));
        if id.resource.raw() == "secrets" {
            lines.extend(
                self.prose(
                    "Only its metadata is read, so changes to its data have no path or size.",
                ),
            );
        }
        let room = self.width.saturating_sub(INDENT);
        let indented = |span| Line::from_iter([" ".repeat(INDENT).into(), span]);
        for (path, field) in record.ranked_fields(now) {
            let first = lines.len();
            lines.extend(
                wrap(&path.to_string(), room)
                    .into_iter()
                    .map(|part| indented(part.to_owned().into())),
            );
            let count = format!("{:>7} ", field.changes).into();
            if let Some(line) = lines.get_mut(first) {
                line.spans
                    .splice(..1, [count, self.palette.mark(field.mark(now)), " ".into()]);
            }
            let writers = format!("by {}", field.managers);
            let tinted = |text| Span::styled(text, self.palette.color(Color::Green));
            match lines.last_mut() {
                Some(last) if last.width() + 2 + writers.width() <= self.width => {
                    last.push_span(tinted(format!("  {writers}")));
                }
                _ => lines.extend(
                    wrap(&writers, room)
                        .into_iter()
                        .map(|part| indented(tinted(part.into()))),
                ),
            }
        }
        lines
    }

    fn problems(&self) -> Vec<Line<'static>> {
        match &self.board.caveats()[..] {
            [] => self.prose("Nothing: every resource in scope is being watched."),
            caveats => caveats.iter().flat_map(|line| self.prose(line)).collect(),
        }
    }

    fn nothing_yet(&self) -> Vec<Line<'static>> {
        self.prose(match self.board.scope {
            _ if !self.board.has_synced => "The first lists are running.",
            Scope::Default(_) => "Nothing has changed yet. Run with -A to watch every namespace.",
            _ => "Nothing has changed yet.",
        })
    }

    fn prose(&self, text: &str) -> Vec<Line<'static>> {
        let lines = wrap(text, self.width.saturating_sub(2)).into_iter();
        lines.map(|line| format!("  {line}").into()).collect()
    }

    /// Changes and bytes a second, from the amount of the last minute, or of as much of one as has passed.
    fn rates(&self, amount: Amount) -> [String; 2] {
        let elapsed = self.board.elapsed.as_secs_f64();
        let seconds = elapsed.clamp(1.0, f64::from(WINDOW - 1) + elapsed.fract());
        [
            text::rate(amount.changes as f64 / seconds),
            amount.bytes_per(seconds),
        ]
    }
}

impl Columns {
    fn within(width: usize) -> Self {
        // Each of these divides a minute evenly.
        let graph = match width {
            ..100 => 12,
            100..140 => 20,
            _ => 30,
        };
        let mut columns = Self {
            name: 0,
            has_total: width >= 100,
            graph,
        };
        let others = "› FIGHT ".width() + columns.numbers(["", ""], "").len() + graph;
        columns.name = width.saturating_sub(others).clamp(12, 100);
        columns
    }

    fn name(&self, name: &str) -> String {
        let name = shorten(name, self.name);
        format!(
            "{name}{}",
            " ".repeat(self.name.saturating_sub(name.width()) + 1)
        )
    }

    fn numbers(&self, [changes, bytes]: [&str; 2], total: &str) -> String {
        match self.has_total {
            true => format!(" {changes:>6} {bytes:>8} {total:>7} "),
            false => format!(" {changes:>6} {bytes:>8} "),
        }
    }
}

#[cfg(test)]
mod tests {
    use crossterm::event::KeyCode;
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::top::board::Board;
    use crate::top::tally::tests::update;

    #[tokio::test]
    async fn no_size_of_terminal_and_no_key_makes_it_panic() {
        use KeyCode::{Char, Down, End, Enter, Esc, PageDown, PageUp, Tab};
        let mut board = Board::new(Scope::All);
        let empty = board.snapshot();
        for number in 0..30 {
            let name = "日本".repeat(number);
            board.record(&update(&name, &name, 0, 1));
        }
        for board in [empty, board.snapshot()] {
            for (width, height) in [(0, 0), (1, 1), (3, 4), (15, 6), (80, 24), (300, 5)] {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                let mut view = View::default();
                let keys = [
                    End,
                    Enter,
                    PageDown,
                    Enter,
                    End,
                    Down,
                    Esc,
                    PageUp,
                    Char('s'),
                    Tab,
                ];
                for key in keys.repeat(6) {
                    view.press(key.into(), &board);
                    let palette = Palette::from_env();
                    terminal
                        .draw(|frame| draw(frame, &mut view, &board, palette))
                        .unwrap();
                }
            }
        }
    }
}
