//! The live table: the loop that reads keys and draws the board.

mod draw;
mod rows;
mod terminal;
mod view;

use std::time::Duration;

use crossterm::event::{Event, EventStream};
use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval};

use self::draw::Palette;
use self::terminal::Screen;
use self::view::View;
use super::board::SharedBoard;
use crate::Result;

const FRAME: Duration = Duration::from_millis(500);

/// Runs until the user quits. However it ends, or if it is dropped, the terminal is restored.
pub(super) async fn show(board: &SharedBoard) -> Result {
    let mut screen = Screen::enter()?;
    let (mut input, mut frames) = (EventStream::new(), interval(FRAME));
    frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut view, palette) = (View::default(), Palette::from_env());
    let mut frozen = None;
    loop {
        let event = tokio::select! {
            _ = frames.tick() => None,
            event = input.next() => match event {
                Some(event) => Some(event?),
                None => return Ok(()),
            },
        };
        screen.draw(|frame| {
            // Holding the lock while the frame is made, though not while it is sent, spares the
            // sources a copy of the tally.
            let board = board.lock();
            let snapshot = frozen.take().unwrap_or_else(|| board.snapshot());
            if let Some(Event::Key(key)) = event {
                view.press(key, &snapshot);
            }
            draw::draw(frame, &mut view, &snapshot, palette);
            frozen = view.is_paused.then_some(snapshot);
        })?;
        if view.has_quit {
            return Ok(());
        }
    }
}
