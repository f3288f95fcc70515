//! Draws the README's picture: it runs `kinformer top --demo` on a pseudo-terminal, and prints the
//! screen as SVG. `cli/picture` builds and runs it.

#[cfg(unix)]
#[allow(dead_code)]
#[path = "../tests/command/terminal.rs"]
mod terminal;

#[cfg(not(unix))]
fn main() {
    eprintln!("the picture needs a Unix pseudo-terminal");
}

#[cfg(unix)]
#[tokio::main]
async fn main() {
    use terminal::Terminal;

    let program = std::env::args_os()
        .nth(1)
        .expect("give the path of kinformer");
    let command = Terminal::command(program).args(["top", "--demo"]);
    let mut terminal = Terminal::start(command, svg::COLUMNS, svg::ROWS);
    // The graphs take a minute to fill.
    tokio::time::sleep(std::time::Duration::from_secs(62)).await;
    // The keys are drawn last, so the frame is whole once they have changed.
    terminal.press("p").await;
    terminal.line(&["p resume"]).await;
    terminal.press("p").await;
    print!("{}", svg::of(&terminal.line(&["p pause"]).await));
}

#[cfg(unix)]
mod svg {
    use vt100::{Cell, Color, Screen};

    pub(crate) const COLUMNS: u16 = 100;
    pub(crate) const ROWS: u16 = 20;
    /// A cell, and the margin, in pixels.
    const WIDTH: u16 = 9;
    const HEIGHT: u16 = 20;
    const MARGIN: u16 = 14;
    const BACKGROUND: &str = "#14181f";
    const BARS: &str = "▁▂▃▄▅▆▇█";

    pub(crate) fn of(screen: &Screen) -> String {
        let (width, height) = (COLUMNS * WIDTH + 2 * MARGIN, ROWS * HEIGHT + 2 * MARGIN);
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="15">
<title>kinformer top --demo</title>
<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>
"#
        );
        for row in 0..ROWS {
            let cells = (0..COLUMNS).filter_map(|column| screen.cell(row, column));
            let (cells, mut x) = (Vec::from_iter(cells), MARGIN);
            for run in cells.chunk_by(|a, b| look(a) == look(b)) {
                svg += &draw(run, x, MARGIN + row * HEIGHT);
                x += run.len() as u16 * WIDTH;
            }
        }
        svg + "</svg>\n"
    }

    /// Neighbours that are alike in this are drawn together: a word, a rule, or bars of one height.
    fn look(cell: &Cell) -> impl PartialEq {
        let shape = cell
            .contents()
            .chars()
            .find(|&c| c == '─' || BARS.contains(c));
        let is_blank = cell.contents().trim().is_empty();
        (color(cell), cell.bold(), cell.inverse(), shape, is_blank)
    }

    /// Bars and rules are rectangles, and each letter has its place, so that the viewer's font plays no part.
    fn draw(run: &[&Cell], x: u16, y: u16) -> String {
        let (first, width) = (run[0], run.len() as u16 * WIDTH);
        let text: String = run.iter().map(|cell| cell.contents().trim()).collect();
        let fill = color(first);
        let rectangle = |top: u16, height: u16| {
            let y = y + top;
            format!(
                r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}" shape-rendering="crispEdges"/>"#
            ) + "\n"
        };
        if let Some(level) = BARS.chars().position(|bar| text.starts_with(bar)) {
            let height = 2 * (level as u16 + 1);
            return rectangle(HEIGHT - 2 - height, height);
        }
        if text.starts_with('─') {
            return rectangle(HEIGHT / 2, 1);
        }
        let (mut svg, fill) = match first.inverse() {
            true => (rectangle(0, HEIGHT), BACKGROUND),
            false => (String::new(), fill),
        };
        if !text.is_empty() {
            let places = (0..run.len() as u16).map(|column| (x + column * WIDTH).to_string());
            let (places, y) = (Vec::from_iter(places).join(" "), y + 15);
            let weight = if first.bold() {
                r#" font-weight="bold""#
            } else {
                ""
            };
            let text = text.replace('&', "&amp;").replace('<', "&lt;");
            svg +=
                &format!("<text x=\"{places}\" y=\"{y}\" fill=\"{fill}\"{weight}>{text}</text>\n");
        }
        svg
    }

    fn color(cell: &Cell) -> &'static str {
        match cell.fgcolor() {
            Color::Idx(1) => "#ff6b6b",
            Color::Idx(2) => "#7ee787",
            Color::Idx(3) => "#e3b341",
            Color::Idx(6) => "#56b6c2",
            _ if cell.dim() => "#8b949e",
            _ => "#e6edf3",
        }
    }
}
