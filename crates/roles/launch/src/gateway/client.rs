//! One client's socket, and what may still pass each way.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use sdk::link::gateway::{Frame, WINDOW};

/// How long a client has to take the program's last bytes.
const LAST_BYTES: Duration = Duration::from_secs(30);
/// Closing with bytes unread would reset the connection, and could destroy the answer on its way.
const LINGER: Duration = Duration::from_secs(1);

pub struct Client {
    socket: TcpStream,
    number: u32,
    /// How much more the program has room for.
    allowance: usize,
    unsent: VecDeque<u8>,
    /// What has been sent, and not yet credited.
    sent: usize,
    has_ended: bool,
    is_broken: bool,
    knows_it_is_broken: bool,
    /// Set once the program has done with it.
    deadline: Option<Instant>,
    interest: EventFlags,
}

impl Client {
    pub fn new(socket: TcpStream, number: u32, epoll: &OwnedFd) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let mut client = Self {
            socket,
            number,
            allowance: WINDOW,
            unsent: VecDeque::new(),
            sent: 0,
            has_ended: false,
            is_broken: false,
            knows_it_is_broken: false,
            deadline: None,
            interest: EventFlags::empty(),
        };
        client.watch(epoll).map(|()| client)
    }

    /// Does what the socket is ready for, and tells the program.
    pub fn serve(&mut self, buffer: &mut [u8], frames: &mut Vec<u8>) {
        self.flush();
        let is_wanted = self.deadline.is_none();
        if self.can_read() {
            let room = if is_wanted { self.allowance } else { WINDOW };
            match self.socket.read(&mut buffer[..room]) {
                Ok(0) => {
                    self.has_ended = true;
                    Frame::End(self.number).put(frames);
                }
                Ok(count) if is_wanted => {
                    self.allowance -= count;
                    Frame::Data(self.number, &buffer[..count]).put(frames);
                }
                Ok(_) => {}
                Err(error) => self.is_broken |= is_final(&error),
            }
        }
        if self.sent >= WINDOW / 2 {
            Frame::Credit(self.number, std::mem::take(&mut self.sent)).put(frames);
        }
        if self.is_broken && !std::mem::replace(&mut self.knows_it_is_broken, true) {
            Frame::Reset(self.number).put(frames);
        }
    }

    pub fn obey(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Data(_, bytes) if self.unsent.len() + self.sent + bytes.len() <= WINDOW => {
                self.unsent.extend(bytes);
            }
            Frame::Credit(_, bytes) => self.allowance = WINDOW.min(self.allowance + bytes),
            Frame::End(_) => self.deadline = Some(Instant::now() + LAST_BYTES),
            _ => return Err(ErrorKind::InvalidInput.into()),
        }
        self.flush();
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        let is_spent = self.is_broken || self.has_ended && self.unsent.is_empty();
        self.deadline.is_some_and(|deadline| is_spent || deadline <= Instant::now())
    }

    /// A socket that can be written wakes the reader, which alone can tell the program anything.
    pub fn watch(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        let has_news = !self.unsent.is_empty() || self.sent >= WINDOW / 2 || self.is_broken;
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, self.can_read());
        interest.set(EventFlags::OUT, has_news && !self.knows_it_is_broken);
        let data = EventData::new_u64(self.number.into());
        // A hang-up is reported whatever the interest, so a socket with none is taken out.
        Ok(match std::mem::replace(&mut self.interest, interest) {
            before if before == interest => Ok(()),
            before if before.is_empty() => epoll::add(epoll, &self.socket, data, interest),
            _ if interest.is_empty() => epoll::delete(epoll, &self.socket),
            _ => epoll::modify(epoll, &self.socket, data, interest),
        }?)
    }

    fn can_read(&self) -> bool {
        !self.has_ended && !self.is_broken && (self.allowance > 0 || self.deadline.is_some())
    }

    fn flush(&mut self) {
        while !self.unsent.is_empty() && !self.is_broken {
            match self.socket.write(self.unsent.as_slices().0) {
                Ok(count) => self.sent += self.unsent.drain(..count).len(),
                Err(error) if is_final(&error) => self.is_broken = true,
                Err(_) => return,
            }
        }
        if let Some(deadline) = &mut self.deadline {
            let _ = self.socket.shutdown(Shutdown::Write);
            *deadline = (Instant::now() + LINGER).min(*deadline);
        }
    }
}

fn is_final(error: &io::Error) -> bool {
    !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
