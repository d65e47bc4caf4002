//! The machine's end of a terminal: a pseudo-terminal for a job. What it looks like is the host's business.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;

use ingle_guest::protocol::{JobSpec, Size};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcgetsid, tcsetattr};

pub struct Terminal(OwnedFd);

pub fn shell() -> JobSpec {
    // The host's emulator has no line-drawing character set, so curses is to use Unicode for lines.
    let env =
        [("TERM", "xterm-256color"), ("PAGER", "less"), ("NCURSES_NO_UTF8_ACS", "1"), ("GIT_TERMINAL_PROMPT", "1")];
    JobSpec {
        argv: vec!["bash".to_owned()],
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        background: true,
        ..JobSpec::default()
    }
}

impl Terminal {
    /// Makes it the input and output of `command`.
    pub fn open(size: Size, command: &mut Command) -> io::Result<Self> {
        let pty = openpty(&window(size), None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut modes = tcgetattr(&pty.slave)?;
        modes.input_flags |= InputFlags::IUTF8;
        tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave);
        Ok(Self(pty.master))
    }

    /// For reading the screen's bytes, or writing the keyboard's. It does not block.
    pub fn end(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }

    pub fn resize(&self, size: Size) {
        // SAFETY: the descriptor is open, and the call reads one `winsize`, which outlives it.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) };
    }

    /// Whether the shell waits for a command of its own.
    pub fn is_busy(&self) -> bool {
        nix::unistd::tcgetpgrp(&self.0).ok() != tcgetsid(&self.0).ok()
    }
}

fn window(Size { rows, columns }: Size) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
