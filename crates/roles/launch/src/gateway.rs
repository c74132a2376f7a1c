//! The host's end of `sdk::link::gateway`: a listener and its clients, on one stream.
//!
//! It has no thread. The program's read waits for the sockets, and its write never waits.

mod client;
mod sigterm;

use std::collections::HashMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use platform::runner::Stream;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sdk::link::gateway::{Frame, VERSION, WINDOW};

use crate::Error;
use client::Client;
use sigterm::Sigterm;

// Every lower number is a client's.
const LISTENER: u64 = 1 << 32;
const SIGNAL: u64 = LISTENER + 1;
/// How many sockets are served in one read.
const EVENTS: usize = 256;
const SWEEP: Duration = Duration::from_secs(1);

pub struct Gateway {
    epoll: OwnedFd,
    report: Box<dyn Fn(Error) + Send + Sync>,
    /// `None` until the program has said where to listen.
    sockets: Mutex<Option<Sockets>>,
    unread: Mutex<Cursor<Vec<u8>>>,
}

struct Sockets {
    /// `None` after SIGTERM.
    listener: Option<TcpListener>,
    is_accepting: bool,
    sigterm: Sigterm,
    clients: HashMap<u32, Client>,
    most: usize,
    last: u32,
    swept: Instant,
    buffer: Vec<u8>,
}

impl Gateway {
    pub fn new(report: impl Fn(Error) + Send + Sync + 'static) -> io::Result<Self> {
        let (epoll, report) = (epoll::create(CreateFlags::CLOEXEC)?, Box::new(report));
        Ok(Self { epoll, report, sockets: Mutex::default(), unread: Mutex::default() })
    }

    fn listen(&self, request: &[u8]) -> io::Result<Sockets> {
        let &[VERSION, a, b, c, d, ref address @ ..] = request else {
            (self.report)(Error::NewerSdk);
            return Err(ErrorKind::InvalidInput.into());
        };
        let address = String::from_utf8_lossy(address);
        let listener = TcpListener::bind(&*address).map_err(|cause| {
            let kind = cause.kind();
            (self.report)(Error::CannotListen { address: address.into(), cause });
            kind
        })?;
        // The usual backlog and limit of descriptors are both too low for a thousand clients.
        rustix::net::listen(&listener, 4096)?;
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        listener.set_nonblocking(true)?;
        let sigterm = Sigterm::catch()?;
        epoll::add(&self.epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        epoll::add(&self.epoll, &sigterm.pipe, EventData::new_u64(SIGNAL), EventFlags::IN)?;
        Ok(Sockets {
            listener: Some(listener),
            is_accepting: true,
            sigterm,
            clients: HashMap::new(),
            most: u32::from_le_bytes([a, b, c, d]) as usize,
            last: 0,
            swept: Instant::now(),
            buffer: vec![0; WINDOW],
        })
    }

    /// Waits until there are frames for the program. Gives none once it is all over.
    fn gather(&self, frames: &mut Vec<u8>) -> io::Result<()> {
        let mut events = Vec::with_capacity(EVENTS);
        let timeout = Timespec::try_from(SWEEP).map_err(io::Error::other)?;
        while frames.is_empty() {
            events.clear();
            match epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&timeout)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let mut sockets = self.sockets.lock().unwrap();
            let sockets = sockets.as_mut().ok_or(ErrorKind::NotConnected)?;
            for event in &events {
                match event.data.u64() {
                    LISTENER => sockets.accept(&self.epoll, frames)?,
                    SIGNAL => sockets.stop(&self.epoll, frames)?,
                    number => sockets.serve(&self.epoll, number as u32, frames)?,
                }
            }
            sockets.sweep(&self.epoll)?;
            if sockets.listener.is_none() && sockets.clients.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl Sockets {
    fn accept(&mut self, epoll: &OwnedFd, frames: &mut Vec<u8>) -> io::Result<()> {
        while let Some(listener) = self.listener.as_ref().filter(|_| self.clients.len() < self.most)
        {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // Perhaps out of descriptors. The next sweep tries again.
                Err(_) => break,
            };
            while self.clients.contains_key(&self.last) {
                self.last = self.last.wrapping_add(1);
            }
            if let Ok(client) = Client::new(socket, self.last, epoll) {
                self.clients.insert(self.last, client);
                Frame::Open(self.last).put(frames);
                self.last = self.last.wrapping_add(1);
            }
        }
        self.set_accepting(epoll, false)
    }

    fn stop(&mut self, epoll: &OwnedFd, frames: &mut Vec<u8>) -> io::Result<()> {
        self.listener = None;
        Frame::Stop.put(frames);
        Ok(epoll::delete(epoll, &self.sigterm.pipe)?)
    }

    fn serve(&mut self, epoll: &OwnedFd, number: u32, frames: &mut Vec<u8>) -> io::Result<()> {
        let Some(client) = self.clients.get_mut(&number) else { return Ok(()) };
        client.serve(&mut self.buffer, frames);
        self.settle(epoll, number)
    }

    fn obey(&mut self, epoll: &OwnedFd, frame: Frame) -> io::Result<()> {
        let (Frame::Data(number, _) | Frame::Credit(number, _) | Frame::End(number)) = frame else {
            return Err(ErrorKind::InvalidInput.into());
        };
        self.clients.get_mut(&number).map_or(Ok(()), |client| client.obey(frame))?;
        self.settle(epoll, number)
    }

    /// Waits for what the client needs next, or drops it.
    fn settle(&mut self, epoll: &OwnedFd, number: u32) -> io::Result<()> {
        match self.clients.get_mut(&number) {
            Some(client) if !client.is_over() => client.watch(epoll),
            _ => {
                self.clients.remove(&number);
                self.set_accepting(epoll, true)
            }
        }
    }

    fn sweep(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        if self.swept.elapsed() < SWEEP {
            return Ok(());
        }
        self.swept = Instant::now();
        self.clients.retain(|_, client| !client.is_over());
        self.set_accepting(epoll, true)
    }

    fn set_accepting(&mut self, epoll: &OwnedFd, accepts: bool) -> io::Result<()> {
        let changes = std::mem::replace(&mut self.is_accepting, accepts) != accepts;
        let Some(listener) = self.listener.as_ref().filter(|_| changes) else { return Ok(()) };
        let interest = if accepts { EventFlags::IN } else { EventFlags::empty() };
        Ok(epoll::modify(epoll, listener, EventData::new_u64(LISTENER), interest)?)
    }
}

impl Stream for Gateway {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut unread = self.unread.lock().unwrap();
        if unread.position() == unread.get_ref().len() as u64 {
            unread.set_position(0);
            unread.get_mut().clear();
            self.gather(unread.get_mut())?;
        }
        unread.read(buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        while !rest.is_empty() {
            // The reader gets its turn between frames.
            let mut sockets = self.sockets.lock().unwrap();
            let Some(sockets) = sockets.as_mut() else {
                *sockets = Some(self.listen(bytes)?);
                break;
            };
            let frame = Frame::take(&mut rest).ok().flatten().ok_or(ErrorKind::InvalidInput)?;
            sockets.obey(&self.epoll, frame)?;
        }
        Ok(bytes.len())
    }
}
