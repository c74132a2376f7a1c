//! The daemon's sockets: private from their first moment, and not held up by callers that stall.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use format::Version;
use launch::request::STILL_WORKING;
use nix::unistd::Group;
use rustix::fs::{Mode, fchmod};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tpm_device::with_short_path;

use crate::{Error, Result};

/// How long a caller has to send a command or take its answer; and how long while no place is free.
const PATIENCE: Duration = Duration::from_secs(120);
const CROWDED_PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);
/// A caller who waits hears from us this often.
const PULSE: Duration = Duration::from_secs(2);

/// How many callers a socket serves at once.
struct Places {
    count: usize,
    taken: AtomicUsize,
}

/// A connection, as the thread that sends pulses shares it.
struct Line {
    stream: UnixStream,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// It has no place yet, so its request is unread.
    Queued(Instant),
    Working(Instant, Version),
    /// A message is on its way, which no pulse may break into.
    Talking,
}

/// A connection that holds one of the places.
pub struct Caller<'a> {
    line: Arc<Line>,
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

/// Has `attend` serve `count` callers at once, while `waiting` more are kept waiting. Any others
/// stay in the socket's queue. All threads start now, so callers cannot add to them.
pub fn serve(
    listener: UnixListener,
    count: usize,
    waiting: usize,
    attend: impl Fn(Caller) + Send + Sync + 'static,
) -> io::Result<()> {
    let (arrive, arrived) = mpsc::sync_channel(waiting);
    let shared = Arc::new((Mutex::new(arrived), Places { count, taken: 0.into() }, attend));
    for _ in 0..count {
        let shared = Arc::clone(&shared);
        thread::Builder::new().spawn(move || {
            let (arrived, places, attend) = &*shared;
            let next = || arrived.lock().unwrap().recv().ok();
            std::iter::from_fn(next).flat_map(|line| Caller::new(line, places)).for_each(attend);
        })?;
    }
    let (watch, watched) = mpsc::channel::<Weak<Line>>();
    thread::Builder::new().spawn(move || {
        let mut lines = Vec::new();
        loop {
            thread::sleep(TICK);
            lines.extend(watched.try_iter());
            lines.retain(|line| line.upgrade().inspect(|line| line.pulse()).is_some());
        }
    })?;
    thread::Builder::new().spawn(move || {
        for stream in patience::callers(listener.incoming()) {
            let line = Arc::new(Line { stream, phase: Phase::Queued(Instant::now()).into() });
            let _ = watch.send(Arc::downgrade(&line));
            let _ = arrive.send(line);
        }
    })?;
    Ok(())
}

impl Line {
    /// Tells a caller who has waited a while that the daemon is alive, if its version has a way.
    fn pulse(&self) {
        let mut phase = self.phase.lock().unwrap();
        let (since, version) = match &mut *phase {
            Phase::Queued(since) => (since, self.unread_version()),
            Phase::Working(since, version) => (since, Some(*version)),
            Phase::Talking => return,
        };
        if since.elapsed() >= PULSE && version.is_some_and(|version| version.0 > 1) {
            *since = Instant::now();
            let _ = self.send_now(&STILL_WORKING);
        }
    }

    /// It follows the frame's length.
    fn unread_version(&self) -> Option<Version> {
        let mut start = [0; 5];
        let peeked = net::recv(&self.stream, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT);
        (peeked.ok()?.0 == start.len()).then_some(Version(start[4]))
    }

    fn send_now(&self, bytes: &[u8]) -> rustix::io::Result<usize> {
        net::send(&self.stream, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
    }

    fn enter(&self, phase: Phase) {
        *self.phase.lock().unwrap() = phase;
    }
}

impl<'a> Caller<'a> {
    fn new(line: Arc<Line>, places: &'a Places) -> io::Result<Self> {
        line.stream.set_read_timeout(Some(TICK))?;
        line.stream.set_write_timeout(Some(TICK))?;
        places.taken.fetch_add(1, Relaxed);
        Ok(Self { line, places, since: Instant::now() })
    }

    /// Starts the time for one whole message, so that sending slowly gains nothing.
    pub fn next_message(&mut self) -> &mut Self {
        self.line.enter(Phase::Talking);
        self.since = Instant::now();
        self
    }

    /// Sends pulses until the reply.
    pub fn keep_waiting(&self, version: Version) {
        self.line.enter(Phase::Working(Instant::now(), version));
    }

    pub fn reply(&mut self, body: &[u8]) -> io::Result<()> {
        self.next_message().write_all(&[&(body.len() as u32).to_be_bytes()[..], body].concat())
    }

    /// Whether a reply could still reach it. One that has only stopped sending is still there.
    pub fn is_there(&self) -> bool {
        self.line.send_now(&[]) != Err(rustix::io::Errno::PIPE)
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
        self.patiently(|| (&self.line.stream).read(buffer))
    }
}

impl Write for Caller<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|| (&self.line.stream).write(bytes))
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
