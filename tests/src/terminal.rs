//! A program in a pseudo-terminal, whose screen can be read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use nix::libc;
use nix::pty::{Winsize, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, setsid};

use crate::host::Netns;
use crate::wait;

pub struct Terminal {
    child: Child,
    master: File,
    parser: Arc<Mutex<vt100::Parser>>,
    is_closed: Arc<AtomicBool>,
}

impl Terminal {
    /// `size` is columns and rows.
    pub fn start(net: &Netns, mut command: Command, size: (u16, u16)) -> Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let master = posix_openpt(flags)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let slave = nix::fcntl::open(&*ptsname_r(&master)?, flags, nix::sys::stat::Mode::empty())?;
        let master = File::from(std::os::fd::OwnedFd::from(master));
        set_size(&master, size)?;
        command
            .env("TERM", "xterm-256color")
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave);
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| {
                setsid()?;
                Ok(nix::errno::Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)
            });
        }
        let child = net.enter(move || Ok(command.spawn()?))?;

        let parser = Arc::new(Mutex::new(vt100::Parser::new(size.1, size.0, 0)));
        let (mut output, shared) = (master.try_clone()?, Arc::clone(&parser));
        let is_closed = Arc::<AtomicBool>::default();
        let stops = Arc::clone(&is_closed);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(read @ 1..) = output.read(&mut buffer)
                && !stops.load(Ordering::SeqCst)
            {
                lock(&shared).process(&buffer[..read]);
            }
        });
        Ok(Self {
            child,
            master,
            parser,
            is_closed,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn screen(&self) -> vt100::Screen {
        lock(&self.parser).screen().clone()
    }

    pub fn text(&self) -> String {
        let (rows, _) = lock(&self.parser).screen().size();
        self.rows(0..rows)
    }

    pub fn rows(&self, rows: Range<u16>) -> String {
        let parser = lock(&self.parser);
        let (screen, columns) = (parser.screen(), parser.screen().size().1);
        let rows = rows.map(|row| screen.contents_between(row, 0, row, columns));
        rows.collect::<Vec<_>>().join("\n")
    }

    pub fn press(&self, keys: &str) -> Result<()> {
        Ok((&self.master).write_all(keys.as_bytes())?)
    }

    pub fn resize(&self, size: (u16, u16)) -> Result<()> {
        lock(&self.parser).screen_mut().set_size(size.1, size.0);
        Ok(set_size(&self.master, size)?)
    }

    /// Waits until the screen has all of `texts`, and returns it.
    pub fn wait_for(&mut self, texts: &[&str]) -> Result<String> {
        self.wait_until(&format!("{texts:?}"), |screen| {
            texts.iter().all(|text| screen.contains(text))
        })
    }

    pub fn wait_until(&mut self, what: &str, shows: impl Fn(&str) -> bool) -> Result<String> {
        let waited = wait::some(what, || {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended ({status}) before {what}");
            }
            Ok(Some(self.text()).filter(|screen| shows(screen)))
        });
        waited.with_context(|| format!("the screen has:\n{}\n", self.text()))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.child.id().try_into()?), signal)?)
    }

    /// Closes the terminal, as when a window is, once the program next writes to it. Then waits
    /// for the program to end.
    pub fn close(&mut self) -> Result<ExitStatus> {
        self.is_closed.store(true, Ordering::SeqCst);
        self.master = File::open("/dev/null")?;
        wait::some("the program to end", || Ok(self.child.try_wait()?))
    }

    /// Waits for the program to end, and for the terminal to be as it was before.
    pub fn finish(&mut self) -> Result<ExitStatus> {
        let status = wait::some("the program to end", || Ok(self.child.try_wait()?))?;
        wait::until("the terminal to be restored", || {
            let (screen, modes) = (self.screen(), tcgetattr(&self.master)?.local_flags);
            let is_cooked = modes.contains(LocalFlags::ECHO | LocalFlags::ICANON);
            Ok(is_cooked && !screen.alternate_screen() && !screen.hide_cursor())
        })?;
        Ok(status)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lock(parser: &Mutex<vt100::Parser>) -> MutexGuard<'_, vt100::Parser> {
    parser.lock().unwrap_or_else(PoisonError::into_inner)
}

fn set_size(master: &File, (columns, rows): (u16, u16)) -> io::Result<()> {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: this request reads one `winsize`.
    let result = unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
