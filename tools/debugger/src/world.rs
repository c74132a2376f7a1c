//! A program's world under the debugger: its streams, TCP, and nobody who has a key.

use std::io;
use std::sync::Arc;

use platform::runner::{Listener, Network, Stream, World};
use sdk::link::{ADDRESS, BAD_STORAGE, FILES_FULL, MEMORY_FULL, TRAP};

use crate::{Event, Resource, symbols};

#[derive(Clone)]
pub struct Workshop {
    /// The WebAssembly that the program runs, if it does.
    pub module: Arc<[u8]>,
    pub services: Arc<launch::Services>,
    pub tell: fn(Event),
}

impl Workshop {
    fn report_trap(&self, report: &str) {
        let (why, frames) = report.split_once('\n').unwrap_or((report, ""));
        let frames = frames.lines().filter_map(|frame| {
            let (offset, name) = frame.split_once(' ')?;
            Some((offset.parse().ok()?, name))
        });
        (self.tell)(Event::Report(why.to_owned() + &symbols::wasm_backtrace(&self.module, frames)));
        if why.ends_with("call stack exhausted") {
            (self.tell)(Event::Lacks(Resource::Stack));
        }
    }
}

impl World for Workshop {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        Network.standard_streams()
    }

    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        let tell = self.tell;
        let report = move |error: launch::Error| tell(Event::Report(error.to_string()));
        if let Some(stream) = self.services.connect(address, report) {
            return Ok((stream?, Default::default()));
        }
        match address {
            ADDRESS => Ok((Arc::new(self.clone()), Default::default())),
            _ => Network.connect(address),
        }
    }

    fn bind(&self, address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        Network.bind(address)
    }

    fn out_of_threads(&self) {
        (self.tell)(Event::Lacks(Resource::Threads));
    }
}

/// The SDK's link. No request gets an answer.
impl Stream for Workshop {
    fn read(&self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }

    fn write(&self, message: &[u8]) -> io::Result<usize> {
        match message {
            [TRAP, report @ ..] => self.report_trap(&String::from_utf8_lossy(report)),
            [BAD_STORAGE, why @ ..] => {
                (self.tell)(Event::Report(String::from_utf8_lossy(why).into()))
            }
            [MEMORY_FULL] => (self.tell)(Event::Lacks(Resource::Heap)),
            [FILES_FULL] => (self.tell)(Event::Lacks(Resource::RoomForFiles)),
            _ => {}
        }
        Ok(message.len())
    }
}
