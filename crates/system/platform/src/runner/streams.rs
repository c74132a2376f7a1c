//! What a program's descriptors lead to.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

/// All that an enclave can reach.
pub trait World: Send + Sync {
    /// Standard input, output and error.
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        [None, None, None]
    }

    /// Opens a stream, and names its local and remote ends.
    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])>;

    /// Starts to listen, and names the address.
    fn bind(&self, _address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        Err(ErrorKind::PermissionDenied.into())
    }

    /// Learns that the program was refused a thread, since all of its enclave's are in use.
    fn out_of_threads(&self) {}
}

/// Bytes both ways. One thread may read while another writes.
pub trait Stream: Send + Sync {
    /// As [`Read::read`].
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;
    /// As [`Write::write`], with no buffer left to flush.
    fn write(&self, bytes: &[u8]) -> io::Result<usize>;
}

/// A source of streams.
pub trait Listener: Send + Sync {
    /// Waits for a stream, and names its local and remote ends.
    fn accept(&self) -> io::Result<(Arc<dyn Stream>, [String; 2])>;
}

/// This process's standard streams, and TCP.
pub struct Network;

impl World for Network {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        let open = |fd: BorrowedFd| {
            let file = File::from(fd.try_clone_to_owned().ok()?);
            Some(Arc::new(Standard(file)) as Arc<dyn Stream>)
        };
        [open(io::stdin().as_fd()), open(io::stdout().as_fd()), open(io::stderr().as_fd())]
    }

    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        with_addresses(TcpStream::connect(address)?)
    }

    fn bind(&self, address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        let listener = TcpListener::bind(address)?;
        let local = listener.local_addr()?.to_string();
        Ok((Arc::new(listener), local))
    }
}

struct Standard(File);

impl Stream for Standard {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        // The enclave's library ignores a broken pipe here, and would print for ever.
        (&self.0).write(bytes).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => io::Error::other(error),
            _ => error,
        })
    }
}

impl Stream for TcpStream {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::read(&mut &*self, buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        Write::write(&mut &*self, bytes)
    }
}

impl Listener for TcpListener {
    fn accept(&self) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        with_addresses(TcpListener::accept(self)?.0)
    }
}

fn with_addresses(stream: TcpStream) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
    // The ABI has no socket options, and a second small write would wait for a delayed ACK.
    stream.set_nodelay(true)?;
    let addresses = [stream.local_addr()?.to_string(), stream.peer_addr()?.to_string()];
    Ok((Arc::new(stream), addresses))
}

#[derive(Clone)]
pub enum Descriptor {
    Stream(Arc<dyn Stream>),
    Listener(Arc<dyn Listener>),
}

/// One program's open descriptors.
pub struct Descriptors {
    pub world: Arc<dyn World>,
    /// The last number given out, and what is open.
    table: Mutex<(u64, HashMap<u64, Descriptor>)>,
}

impl Descriptors {
    pub fn new(world: Arc<dyn World>) -> Self {
        let standard = (0..).zip(world.standard_streams());
        let open = standard.filter_map(|(fd, stream)| Some((fd, Descriptor::Stream(stream?))));
        Self { table: Mutex::new((2, open.collect())), world }
    }

    pub fn add(&self, descriptor: Descriptor) -> u64 {
        let (last, open) = &mut *self.table.lock().unwrap();
        *last += 1;
        open.insert(*last, descriptor);
        *last
    }

    pub fn close(&self, fd: u64) {
        self.table.lock().unwrap().1.remove(&fd);
    }

    pub fn stream(&self, fd: u64) -> io::Result<Arc<dyn Stream>> {
        match self.table.lock().unwrap().1.get(&fd) {
            Some(Descriptor::Stream(stream)) => Ok(Arc::clone(stream)),
            _ => Err(ErrorKind::BrokenPipe.into()),
        }
    }

    pub fn listener(&self, fd: u64) -> io::Result<Arc<dyn Listener>> {
        match self.table.lock().unwrap().1.get(&fd) {
            Some(Descriptor::Listener(listener)) => Ok(Arc::clone(listener)),
            _ => Err(ErrorKind::InvalidInput.into()),
        }
    }
}
