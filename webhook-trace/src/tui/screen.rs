//! The terminal, and the thread that draws on it and reads its keys.

use std::{
    io, panic,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ratatui::{
    DefaultTerminal,
    crossterm::{
        cursor,
        event::{self, Event, KeyEventKind},
        execute,
    },
};
use tokio::sync::watch;

use super::{app::App, snapshot::Snapshot, view};

/// How soon a new snapshot is drawn. Keys are acted on at once.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Screen {
    snapshots: mpsc::Sender<Arc<Snapshot>>,
    drawing: JoinHandle<io::Result<()>>,
    /// Closed when the drawing ends.
    is_open: watch::Sender<()>,
    signalled: watch::Receiver<u8>,
}

impl Screen {
    /// A panic, on any thread, first gives the terminal back.
    pub fn open(has_colour: bool) -> Result<Self> {
        let signalled = catch_signals()?;
        let terminal = ratatui::try_init().context("cannot use this terminal. Try --once")?;
        // ratatui's own hook leaves the cursor to a destructor, which an abort never runs.
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let _ = execute!(io::stdout(), cursor::Show);
            hook(panic);
        }));
        let (snapshots, incoming) = mpsc::channel();
        let (is_open, open) = watch::channel(());
        let drawing = thread::spawn(move || {
            let ended = draw(terminal, App::new(has_colour), &incoming);
            // After a hang-up there is nothing left to restore.
            let _ = ratatui::try_restore();
            drop(open);
            ended
        });
        Ok(Self {
            snapshots,
            drawing,
            is_open,
            signalled,
        })
    }

    pub fn show(&self, snapshot: Snapshot) {
        let _ = self.snapshots.send(snapshot.into());
    }

    /// Waits for a key or a signal that ends it, and gives the exit code.
    pub async fn until_left(&self) -> u8 {
        let mut signalled = self.signalled.clone();
        tokio::select! {
            () = self.is_open.closed() => 0,
            Ok(signal) = signalled.wait_for(|signal| *signal != 0) => 128 + *signal,
        }
    }

    pub fn close(self) -> Result<()> {
        drop(self.snapshots);
        let ended = self
            .drawing
            .join()
            .map_err(|_| anyhow!("drawing panicked"))?;
        ended.context("cannot use the terminal")
    }
}

fn catch_signals() -> io::Result<watch::Receiver<u8>> {
    let (caught, signalled) = watch::channel(0);
    #[cfg(unix)]
    for number in [1, 2, 3, 15] {
        let kind = tokio::signal::unix::SignalKind::from_raw(number.into());
        let (mut signal, caught) = (tokio::signal::unix::signal(kind)?, caught.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| caught.send_replace(number)) });
    }
    Ok(signalled)
}

fn draw(
    mut terminal: DefaultTerminal,
    mut app: App,
    snapshots: &mpsc::Receiver<Arc<Snapshot>>,
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| view::draw(frame, &mut app))?;
        loop {
            match snapshots.try_recv() {
                Ok(snapshot) => break app.update(snapshot),
                Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
                Err(mpsc::TryRecvError::Empty) => {}
            }
            if !event::poll(GLANCE)? {
                continue;
            }
            match event::read()? {
                Event::Key(key) if key.kind != KeyEventKind::Release && !app.press(key) => {
                    return Ok(());
                }
                _ => break,
            }
        }
    }
}
