//! Limits on what another process can make this one wait for, or hold.

#![forbid(unsafe_code)]

#[cfg(feature = "http")]
pub mod http;
pub mod log;

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const CHILD_PAUSE: Duration = Duration::from_millis(2);

/// For a call that takes no limit of its own. Past `limit`, it is left to end on its thread.
pub fn within<T: Send + 'static>(
    limit: Duration,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (outcome, ended) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(outcome.send(call())))?;
    ended.recv_timeout(limit).map_err(|why| match why {
        RecvTimeoutError::Timeout => timed_out(limit),
        RecvTimeoutError::Disconnected => io::Error::other(why),
    })?
}

/// Waits for `child`, and kills it once `limit` has passed.
pub fn wait(child: &mut Child, limit: Duration) -> io::Result<ExitStatus> {
    let started = Instant::now();
    loop {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None if started.elapsed() < limit => thread::sleep(CHILD_PAUSE),
            None => return child.kill().and(Err(timed_out(limit))),
        }
    }
}

/// A stream with `limit` on each read and write, and on connecting, which a full queue holds up.
pub fn connect(path: &Path, limit: Duration) -> io::Result<UnixStream> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let (stream, address) = (UnixStream::from(socket), SocketAddrUnix::new(path)?);
    stream.set_read_timeout(Some(limit))?;
    stream.set_write_timeout(Some(limit))?;
    retry_on_intr(|| net::connect(&stream, &address)).map_err(|it| explain(it.into(), limit))?;
    Ok(stream)
}

/// Names the time-out of a socket that had `limit`, which Linux reports as "would block".
pub fn explain(error: io::Error, limit: Duration) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { timed_out(limit) } else { error }
}

/// The error of a wait that reached `limit`.
pub fn timed_out(limit: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("timed out after {} s", limit.as_secs()))
}

/// A listener's callers. It pauses after a failure, since a lack of descriptors lasts a while.
pub fn callers<T>(incoming: impl Iterator<Item = io::Result<T>>) -> impl Iterator<Item = T> {
    incoming.filter_map(|caller| caller.inspect_err(|_| thread::sleep(ACCEPT_PAUSE)).ok())
}

/// Raises this process's limit on descriptors as far as it goes, and gives that limit.
pub fn descriptors() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const BRIEF: Duration = Duration::from_millis(10);
    const AMPLE: Duration = Duration::from_secs(120);

    #[test]
    fn a_call_or_a_child_that_never_ends_is_given_up() {
        let (_never, blocked) = mpsc::channel::<()>();
        let call = within(BRIEF, move || blocked.recv().map_err(io::Error::other));
        assert_eq!(call.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(within(AMPLE, || Ok(7)).unwrap(), 7);

        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        assert_eq!(wait(&mut child, BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(child.wait().unwrap().code(), None, "it was killed");
    }

    #[test]
    fn a_full_queue_does_not_hold_a_caller() {
        let path = std::env::temp_dir().join(format!("patience-{}.sock", std::process::id()));
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        net::listen(&listener, 0).unwrap();
        let error = (0..9).find_map(|_| connect(&path, BRIEF).err());
        std::fs::remove_file(path).unwrap();
        assert_eq!(error.unwrap().kind(), ErrorKind::TimedOut);
    }
}
