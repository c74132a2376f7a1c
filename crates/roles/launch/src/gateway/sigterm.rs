//! Turns one SIGTERM into a byte on a pipe. A second one ends the process as usual.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::SIGTERM;
use signal_hook::{SigId, flag, low_level};

pub struct Sigterm {
    pub pipe: UnixStream,
    is_fatal: Arc<AtomicBool>,
    writer: SigId,
}

impl Sigterm {
    pub fn catch() -> io::Result<Self> {
        let ((pipe, end), is_fatal) = (UnixStream::pair()?, Arc::new(AtomicBool::new(false)));
        flag::register_conditional_default(SIGTERM, Arc::clone(&is_fatal))?;
        flag::register(SIGTERM, Arc::clone(&is_fatal))?;
        Ok(Self { pipe, is_fatal, writer: low_level::pipe::register(SIGTERM, end)? })
    }
}

impl Drop for Sigterm {
    fn drop(&mut self) {
        self.is_fatal.store(true, Ordering::SeqCst);
        low_level::unregister(self.writer);
    }
}
