//! The terminal, and the thread that draws on it and reads its keys.

use std::{
    io::{self, IsTerminal},
    panic,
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
const HANG_UP: u8 = 1;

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
            () = hung_up() => 128 + HANG_UP,
            Ok(signal) = signalled.wait_for(|signal| *signal != 0) => 128 + *signal,
        }
    }

    pub fn close(self) -> Result<()> {
        drop(self.snapshots);
        // crossterm reads a terminal that has gone for ever, so its thread would never end.
        if !io::stdout().is_terminal() {
            return Ok(());
        }
        let ended = self
            .drawing
            .join()
            .map_err(|_| anyhow!("drawing panicked"))?;
        ended.context("cannot use the terminal")
    }
}

/// No signal tells of it under `nohup`, or in another session than the terminal's.
async fn hung_up() {
    while io::stdout().is_terminal() {
        tokio::time::sleep(GLANCE * 4).await;
    }
}

fn catch_signals() -> io::Result<watch::Receiver<u8>> {
    let (caught, signalled) = watch::channel(0);
    #[cfg(unix)]
    for number in [HANG_UP, 2, 3, 15] {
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{env, fs::File, io::Read, process};

    use nix::{
        pty::{Winsize, openpty},
        sys::{
            signal::{Signal, kill},
            termios::{LocalFlags, tcgetattr},
        },
        unistd::Pid,
    };

    use super::*;

    /// The test runs itself again in a terminal, where it has this variable and panics.
    const IN_TERMINAL: &str = "WEBHOOK_TRACE_TEST_IN_TERMINAL";

    #[tokio::test]
    async fn a_panic_gives_the_terminal_back() -> Result<()> {
        if env::var_os(IN_TERMINAL).is_some() {
            // Like the release build's abort, this runs no destructor.
            panic::set_hook(Box::new(|panic| {
                eprintln!("{panic}");
                process::exit(101);
            }));
            let screen = Screen::open(false)?;
            screen.until_left().await;
            panic!("on purpose");
        }
        let size = Winsize {
            ws_row: 24,
            ws_col: 80,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = openpty(&size, None)?;
        let mut child = process::Command::new(env::current_exe()?)
            .args(["--nocapture", "a_panic_gives_the_terminal_back"])
            .env(IN_TERMINAL, "1")
            .stdin(pty.slave.try_clone()?)
            .stdout(pty.slave.try_clone()?)
            .stderr(pty.slave)
            .spawn()?;
        let (mut output, mut parser) = (File::from(pty.master), vt100::Parser::new(24, 80, 0));
        let (mut buffer, mut was_taken) = ([0; 4096], false);
        while let Ok(read @ 1..) = output.read(&mut buffer) {
            parser.process(&buffer[..read]);
            if !was_taken && parser.screen().hide_cursor() {
                was_taken = parser.screen().alternate_screen();
                kill(Pid::from_raw(child.id().try_into()?), Signal::SIGTERM)?;
            }
        }
        let screen = parser.screen();
        assert_eq!(child.wait()?.code(), Some(101));
        assert!(was_taken && !screen.alternate_screen() && !screen.hide_cursor());
        assert!(screen.contents().contains("on purpose"));
        let modes = tcgetattr(&output)?.local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON));
        Ok(())
    }
}
