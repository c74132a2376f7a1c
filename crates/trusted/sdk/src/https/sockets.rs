//! The program's end of [`crate::link::gateway`]: a socket for each of the host's connections.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::link::{self, gateway};
use gateway::{Frame, WINDOW};

/// The most that is taken from the host at once.
const BATCH: usize = 256 << 10;
/// How long an answer waits for others to share its write.
const LINGER: Duration = Duration::from_micros(300);
/// How many ticks make up the timeout.
const TICKS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: u32,
    /// For the sum of every client's `unanswered`.
    pub unanswered: usize,
    pub timeout: Duration,
}

pub struct Gateway {
    host: TcpStream,
    limits: Limits,
    unanswered: AtomicUsize,
    is_stopping: AtomicBool,
    clients: Mutex<HashMap<u32, Arc<Mutex<Client>>>>,
    /// Frames for the host. They go together, since each write leaves the enclave.
    /// `None` once either direction has ended.
    outbox: Mutex<Option<Vec<u8>>>,
    has_mail: Condvar,
}

#[derive(Default)]
struct Client {
    unread: VecDeque<u8>,
    /// What it has sent since its last answer, all of which TLS, HTTP or a handler may be holding.
    unanswered: usize,
    /// What has been sent, and not yet credited.
    in_flight: usize,
    /// How long its present step has taken.
    ticks: u32,
    has_ended: bool,
    is_broken: bool,
    /// Both directions belong to one task.
    waker: Option<Waker>,
}

pub struct Socket {
    gateway: Arc<Gateway>,
    number: u32,
    client: Arc<Mutex<Client>>,
    /// What has been read, and not yet credited.
    taken: usize,
}

/// What HTTP tells and asks a socket that TLS has taken.
#[derive(Clone)]
pub struct Progress {
    gateway: Arc<Gateway>,
    client: Arc<Mutex<Client>>,
}

impl Gateway {
    pub fn listen(address: &str, limits: Limits) -> io::Result<Arc<Self>> {
        let mut host = link::connect(gateway::ADDRESS)?;
        host.write_all(&gateway::listen(address, limits.connections))?;
        Ok(Arc::new(Self {
            host,
            limits,
            unanswered: 0.into(),
            is_stopping: false.into(),
            clients: Mutex::default(),
            outbox: Some(Vec::new()).into(),
            has_mail: Condvar::new(),
        }))
    }

    /// One timer serves all clients, since each look at the clock leaves the enclave.
    pub async fn drop_slow_clients(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.limits.timeout / TICKS).await;
            for client in self.all_clients() {
                lock(&client).ticks += 1;
                if lock(&client).ticks > TICKS {
                    self.cut_off(&client);
                }
            }
        }
    }

    /// Carries frames both ways until the host has no more, and gives each new client to `accept`.
    pub fn run(self: Arc<Self>, accept: impl FnMut(Socket)) -> io::Result<()> {
        thread::scope(|scope| {
            // A handler that blocks must not hold up the others' answers.
            thread::Builder::new().spawn_scoped(scope, || self.send())?;
            let ended = self.receive(accept);
            *lock(&self.outbox) = None;
            self.has_mail.notify_one();
            ended
        })
    }

    fn receive(self: &Arc<Self>, mut accept: impl FnMut(Socket)) -> io::Result<()> {
        let (mut buffer, mut filled) = (vec![0; BATCH], 0);
        loop {
            match (&self.host).read(buffer.get_mut(filled..).unwrap_or_default())? {
                0 => return Ok(()),
                _ if lock(&self.outbox).is_none() => return Err(broken_rules()),
                count => filled += count,
            }
            let mut rest = buffer.get(..filled).ok_or_else(broken_rules)?;
            while let Some(frame) = Frame::take(&mut rest).map_err(|_| broken_rules())? {
                self.deliver(frame, &mut accept)?;
            }
            let used = filled - rest.len();
            buffer.copy_within(used..filled, 0);
            filled -= used;
        }
    }

    fn send(&self) {
        loop {
            let is_idle = |outbox: &mut Option<Vec<u8>>| outbox.as_ref().is_some_and(Vec::is_empty);
            drop(self.has_mail.wait_while(lock(&self.outbox), is_idle));
            if self.unanswered.load(Ordering::Relaxed) > 0 {
                thread::sleep(LINGER);
            }
            let frames = lock(&self.outbox).as_mut().map(std::mem::take);
            if frames.is_none_or(|frames| (&self.host).write_all(&frames).is_err()) {
                return *lock(&self.outbox) = None;
            }
        }
    }

    fn deliver(self: &Arc<Self>, frame: Frame, accept: &mut impl FnMut(Socket)) -> io::Result<()> {
        let number = match frame {
            Frame::Open(number) => return self.open(number).map(accept),
            Frame::Stop => {
                self.is_stopping.store(true, Ordering::Release);
                let clients = self.all_clients();
                clients.iter().filter_map(|it| lock(it).waker.take()).for_each(Waker::wake);
                return Ok(());
            }
            Frame::Data(it, _) | Frame::Credit(it, _) | Frame::End(it) | Frame::Reset(it) => it,
        };
        let Some(client) = lock(&self.clients).get(&number).cloned() else { return Ok(()) };
        let mut client = lock(&client);
        match frame {
            Frame::Data(_, bytes) if client.unread.len() + bytes.len() > WINDOW => {
                return Err(broken_rules());
            }
            Frame::Data(..) if client.is_broken => {}
            Frame::Data(_, bytes) => {
                client.unread.extend(bytes);
                client.unanswered += bytes.len();
                self.unanswered.fetch_add(bytes.len(), Ordering::Relaxed);
            }
            Frame::Credit(_, bytes) => client.in_flight = client.in_flight.saturating_sub(bytes),
            Frame::End(_) => client.has_ended = true,
            _ => (client.has_ended, client.is_broken) = (true, true),
        }
        let waker = client.waker.take();
        drop(client);
        waker.into_iter().for_each(Waker::wake);
        if self.unanswered.load(Ordering::Relaxed) > self.limits.unanswered {
            let clients = self.all_clients();
            clients.iter().max_by_key(|it| lock(it).unanswered).inspect(|it| self.cut_off(it));
        }
        Ok(())
    }

    fn all_clients(&self) -> Vec<Arc<Mutex<Client>>> {
        lock(&self.clients).values().cloned().collect()
    }

    fn cut_off(&self, client: &Mutex<Client>) {
        let gone = Client { has_ended: true, is_broken: true, ..Client::default() };
        let Client { unanswered, waker, .. } = std::mem::replace(&mut *lock(client), gone);
        self.unanswered.fetch_sub(unanswered, Ordering::Relaxed);
        waker.into_iter().for_each(Waker::wake);
    }

    fn open(self: &Arc<Self>, number: u32) -> io::Result<Socket> {
        let (mut clients, client) = (lock(&self.clients), Arc::default());
        if clients.len() >= self.limits.connections as usize
            || clients.insert(number, Arc::clone(&client)).is_some()
        {
            return Err(broken_rules());
        }
        Ok(Socket { gateway: Arc::clone(self), number, client, taken: 0 })
    }

    fn post(&self, frame: Frame) {
        let mut outbox = lock(&self.outbox);
        let Some(frames) = outbox.as_mut() else { return };
        let was_empty = frames.is_empty();
        frame.put(frames);
        drop(outbox);
        if was_empty {
            self.has_mail.notify_one();
        }
    }
}

impl Socket {
    pub fn progress(&self) -> Progress {
        Progress { gateway: Arc::clone(&self.gateway), client: Arc::clone(&self.client) }
    }
}

impl Progress {
    pub fn restart_time(&self) {
        lock(&self.client).ticks = 0;
    }

    pub fn answered(&self) {
        let mut client = lock(&self.client);
        self.gateway
            .unanswered
            .fetch_sub(std::mem::take(&mut client.unanswered), Ordering::Relaxed);
    }

    /// Fails once the client is cut off, which wakes the task even while it awaits a handler.
    pub fn check(&self, context: &Context) -> io::Result<()> {
        let mut client = lock(&self.client);
        client.waker = Some(context.waker().clone());
        if client.is_broken { Err(ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    pub fn is_stopping(&self) -> bool {
        self.gateway.is_stopping.load(Ordering::Acquire)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { gateway, number, client, taken, .. } = self.get_mut();
        let mut client = lock(client);
        if client.unread.is_empty() && !client.has_ended {
            client.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = client.unread.read(into.initialize_unfilled())?;
        if client.unread.is_empty() {
            client.unread.shrink_to(1024);
        }
        drop(client);
        into.advance(count);
        *taken += count;
        if *taken >= WINDOW / 2 {
            gateway.post(Frame::Credit(*number, std::mem::take(taken).min(WINDOW)));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { gateway, number, client, .. } = self.get_mut();
        let mut client = lock(client);
        if client.is_broken {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        if client.in_flight == WINDOW {
            client.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let bytes = bytes.get(..WINDOW - client.in_flight).unwrap_or(bytes);
        client.in_flight += bytes.len();
        client.ticks = 0;
        drop(client);
        gateway.post(Frame::Data(*number, bytes));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        lock(&self.gateway.clients).remove(&self.number);
        self.gateway.cut_off(&self.client);
        self.gateway.post(Frame::End(self.number));
    }
}

/// Nothing here panics with a lock held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn broken_rules() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the host broke the rules of its gateway")
}
