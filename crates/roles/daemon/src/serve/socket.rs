//! The daemon's sockets: private from their first moment, and not held up by callers that stall.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::unistd::Group;
use rustix::fs::{Mode, fchmod};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tpm_device::with_short_path;

use crate::{Error, Result};

/// How long a caller has to send a command or take its answer; and how long while no place is free.
const PATIENCE: Duration = Duration::from_secs(120);
const CROWDED_PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);

/// How many callers a socket serves at once.
pub struct Places {
    count: usize,
    taken: AtomicUsize,
}

/// A connection that holds one of the places.
pub struct Caller<'a> {
    stream: UnixStream,
    places: &'a Places,
    since: Instant,
}

/// Listens for this user, and for `group`.
pub fn listen(path: &Path, group: Option<&str>) -> Result<UnixListener> {
    let cannot =
        |doing: &str, cause| Error::Socket { doing: doing.into(), path: path.into(), cause };
    let id_of = |group: &str| {
        let by_name = || Some(Group::from_name(group).ok()??.gid.as_raw());
        group.parse().ok().or_else(by_name).ok_or_else(|| Error::UnknownGroup(group.into()))
    };
    let id = group.map(id_of).transpose()?;
    let listener = bind(path).map_err(|error| cannot("listen on", error))?;
    if let Some((group, id)) = group.zip(id) {
        lchown(path, None, Some(id))
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o660)))
            .map_err(|error| {
                cannot(&format!("give the group {group:?}, which this user must be in,"), error)
            })?;
    }
    Ok(listener)
}

/// We hold the folder's lock, so a socket that is there is a dead daemon's.
fn bind(path: &Path) -> io::Result<UnixListener> {
    if path.try_exists()? {
        fs::remove_file(path)?;
    }
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // Linux makes the file with the socket's own mode.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    with_short_path(path, |path| Ok(net::bind(&socket, &SocketAddrUnix::new(path)?)?))?;
    net::listen(&socket, 4096)?;
    Ok(socket.into())
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { count, taken: AtomicUsize::new(0) }
    }
}

impl<'a> Caller<'a> {
    pub fn new(stream: UnixStream, places: &'a Places) -> io::Result<Self> {
        stream.set_read_timeout(Some(TICK))?;
        stream.set_write_timeout(Some(TICK))?;
        places.taken.fetch_add(1, Relaxed);
        Ok(Self { stream, places, since: Instant::now() })
    }

    /// Starts the time for one whole message, so that sending slowly gains nothing.
    pub fn next_message(&mut self) -> &mut Self {
        self.since = Instant::now();
        self
    }

    fn patiently(&self, mut step: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        let crowded = || self.places.taken.load(Relaxed) == self.places.count;
        while self.since.elapsed() < if crowded() { CROWDED_PATIENCE } else { PATIENCE } {
            match step() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

impl Read for Caller<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|| (&self.stream).read(buffer))
    }
}

impl Write for Caller<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|| (&self.stream).write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.places.taken.fetch_sub(1, Relaxed);
    }
}
