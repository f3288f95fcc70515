//! Takes over the terminal, and gives it back as it was, also after a panic.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;

use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

/// The exit code of a Rust program whose main thread panicked.
const PANICKED: i32 = 101;

/// ratatui's terminal is never dropped, because its `Drop` panics if the terminal has hung up.
pub(super) struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // Restore before printing, or the message would vanish with the alternate screen.
            restore();
            report(panic);
            // The panic may be another task's, and then the drawing would go on.
            std::process::exit(PANICKED);
        }));
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let screen = Self(ManuallyDrop::new(Terminal::new(backend)?));
        terminal::enable_raw_mode()?;
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            terminal::Clear(terminal::ClearType::All)
        )?;
        Ok(screen)
    }

    /// The frame has the terminal's present size.
    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use pty_process::blocking::{Command, open};

    use super::*;

    /// The command has no way to make it panic, so this test runs itself on a pseudo-terminal.
    #[test]
    fn a_panic_in_any_thread_restores_the_terminal_and_shows_its_message() {
        const AS_CHILD: &str = "KINFORMER_TEST_PANIC";
        if std::env::var_os(AS_CHILD).is_some() {
            let mut screen = Screen::enter().unwrap();
            screen.draw(|_| {}).unwrap();
            let _ = std::thread::spawn(|| panic!("a staged bug")).join();
            std::process::exit(0);
        }

        let (mut pty, pts) = open().unwrap();
        pty.resize(pty_process::Size::new(24, 80)).unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["a_panic_in_any_thread", "--nocapture"])
            .env(AS_CHILD, "1")
            .env("RUST_BACKTRACE", "0")
            .spawn(pts)
            .unwrap();
        let (mut output, mut parser) = (Vec::new(), vt100::Parser::default());
        // On Linux, reading a pseudo-terminal whose other end has closed is an error.
        let _ = pty.read_to_end(&mut output);
        parser.process(&output);
        let screen = parser.screen();
        assert_eq!(child.wait().unwrap().code(), Some(PANICKED));
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        // In raw mode, a line would not start at the margin.
        assert!(
            screen.contents().contains("\na staged bug\n"),
            "{}",
            screen.contents()
        );
    }
}
