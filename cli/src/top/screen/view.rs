//! What the user has chosen to look at, and how each key changes that.

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::rows::{self, Order, Row, Subject, Tab};
use crate::top::board::Snapshot;
use crate::top::tally::ObjectId;

#[derive(Default)]
pub(super) struct View {
    pub(super) tab: Tab,
    pub(super) order: Order,
    /// The group that was opened, whose objects are then the rows.
    pub(super) within: Option<Subject>,
    /// The object that was opened, whose fields then fill the screen.
    pub(super) opened: Option<ObjectId>,
    /// Until a key moves it, the selection is whichever row ranks first.
    selected: Option<Subject>,
    /// The first row or line in sight. Drawing keeps it in range.
    pub(super) scroll: usize,
    /// The rows or lines that the last frame had room for.
    pub(super) page: usize,
    pub(super) is_paused: bool,
    pub(super) has_quit: bool,
}

impl View {
    pub(super) fn rows<'a>(&self, board: &'a Snapshot) -> Vec<Row<'a>> {
        rows::ranked(board, self.tab, self.within.as_ref(), self.order)
    }

    pub(super) fn position(&self, rows: &[Row<'_>]) -> usize {
        let is_selected = |row: &Row<'_>| Some(&row.subject) == self.selected.as_ref();
        rows.iter().position(is_selected).unwrap_or(0)
    }

    pub(super) fn press(&mut self, key: KeyEvent, board: &Snapshot) {
        if key.kind == KeyEventKind::Release {
            return;
        }
        let tab = Tab::ALL
            .iter()
            .position(|&(tab, _)| tab == self.tab)
            .unwrap_or(0);
        let page = self.page.max(1).cast_signed();
        match key.code {
            // In raw mode, Ctrl-C is a key and not a signal.
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.has_quit = true;
            }
            KeyCode::Char('q') => self.has_quit = true,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') if self.order == Order::Changes => self.order = Order::Bytes,
            KeyCode::Char('s') => self.order = Order::Changes,
            KeyCode::Char(digit @ '1'..='6') => self.switch(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.switch(tab + 1),
            KeyCode::BackTab | KeyCode::Left => self.switch(tab + Tab::ALL.len() - 1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1, board),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1, board),
            KeyCode::PageDown => self.step(page, board),
            KeyCode::PageUp => self.step(-page, board),
            KeyCode::End => self.step(isize::MAX, board),
            KeyCode::Home => {
                self.selected = None;
                self.scroll = 0;
            }
            KeyCode::Enter if self.opened.is_none() => self.open(board),
            KeyCode::Esc | KeyCode::Backspace => self.back(),
            _ => {}
        }
    }

    fn switch(&mut self, tab: usize) {
        self.tab = Tab::ALL[tab % Tab::ALL.len()].0;
        self.within = None;
        self.opened = None;
        self.selected = None;
        self.scroll = 0;
    }

    fn step(&mut self, by: isize, board: &Snapshot) {
        if self.opened.is_some() || self.tab == Tab::Problems {
            self.scroll = self.scroll.saturating_add_signed(by);
            return;
        }
        let rows = self.rows(board);
        let row = rows.get(self.position(&rows).saturating_add_signed(by));
        self.selected = row.or(rows.last()).map(|row| row.subject.clone());
    }

    fn open(&mut self, board: &Snapshot) {
        let rows = self.rows(board);
        match rows.get(self.position(&rows)).map(|row| &row.subject) {
            Some(Subject::Object(id)) => self.opened = Some(id.clone()),
            Some(group) => {
                self.within = Some(group.clone());
                self.selected = None;
            }
            None => {}
        }
        self.scroll = 0;
    }

    fn back(&mut self) {
        self.selected = (self.opened.take().map(Subject::Object)).or_else(|| self.within.take());
        self.scroll = 0;
    }
}
