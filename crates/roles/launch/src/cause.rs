//! Why a program failed, as far as its host can tell.
//!
//! An enclave says only that it failed. Its host also sees what it was denied, and what it did next.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use platform::runner::{Listener, Stream};

use crate::{Error, Result};

/// What a program's streams have seen.
#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    lost_output: Option<Error>,
    /// The last input, receipt or stream that the program was denied.
    setback: Option<Error>,
    /// Since then, it has taken in something more.
    went_on: bool,
    /// Since then, it has printed a line, and `main` has not returned an error.
    printed: bool,
    /// The status that it said it would exit with.
    status: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Input,
    Output,
    Errors,
    Network,
}

struct Watched<T: ?Sized> {
    inner: Arc<T>,
    role: Role,
    witness: Witness,
}

impl Witness {
    pub fn stream(&self, inner: Arc<dyn Stream>, role: Role) -> Arc<dyn Stream> {
        Arc::new(Watched { inner, role, witness: self.clone() })
    }

    pub fn listener(&self, inner: Arc<dyn Listener>) -> Arc<dyn Listener> {
        Arc::new(Watched { inner, role: Role::Network, witness: self.clone() })
    }

    pub fn denied(&self, setback: Error) {
        let seen = &mut *self.0.lock().unwrap();
        (seen.setback, seen.went_on, seen.printed) = (Some(setback), false, false);
    }

    pub fn went_on(&self) {
        self.0.lock().unwrap().went_on = true;
    }

    pub fn exits_with(&self, status: u8) {
        self.0.lock().unwrap().status = Some(status).filter(|status| *status != 0);
    }

    pub fn take_setback(&self) -> Option<Error> {
        self.0.lock().unwrap().setback.take()
    }

    /// A setback is the cause of a failure only if the program gave up at it.
    pub fn judge(&self, ending: Result<()>) -> Result<()> {
        let Seen { lost_output, setback, went_on, printed, status } =
            std::mem::take(&mut *self.0.lock().unwrap());
        let with_status = |failure| match (failure, status) {
            (Error::ProgramFailed, Some(status)) => Error::ProgramExited(status),
            (failure, _) => failure,
        };
        match (ending, lost_output, setback) {
            // A program does not learn that its last buffer was lost.
            (Ok(()) | Err(Error::ProgramFailed), Some(lost), _) => Err(lost),
            (Err(Error::ProgramFailed), _, Some(setback)) if !went_on && !printed => Err(setback),
            (Err(failure), _, Some(earlier)) => Err(Error::FailedLater {
                failure: with_status(failure).into(),
                earlier: earlier.into(),
            }),
            (ending, ..) => ending.map_err(with_status),
        }
    }
}

impl Stream for Watched<dyn Stream> {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.inner.read(buffer);
        match &outcome {
            Err(cause) if self.role == Role::Input => {
                self.witness.denied(broken("read the program's input", cause));
            }
            _ => self.witness.went_on(),
        }
        outcome
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = self.inner.write(bytes);
        let seen = &mut *self.witness.0.lock().unwrap();
        match (self.role, &outcome) {
            (_, Err(cause)) if cause.kind() == ErrorKind::Interrupted => {}
            (Role::Output, Err(cause)) => {
                seen.lost_output = Some(broken("write the program's output", cause));
            }
            // A program that gives up still flushes what it has, which is seldom a whole line.
            (Role::Output, Ok(_)) => seen.printed |= bytes.ends_with(b"\n"),
            // Rust prints this when `main` returns an error, after its buffers are dropped.
            (Role::Errors, _) if bytes.starts_with(b"Error: ") => seen.printed = false,
            _ => {}
        }
        outcome
    }
}

impl Listener for Watched<dyn Listener> {
    fn accept(&self) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        let (stream, ends) = self.inner.accept()?;
        self.witness.went_on();
        Ok((self.witness.stream(stream, self.role), ends))
    }
}

fn broken(doing: &'static str, cause: &io::Error) -> Error {
    Error::Stream { doing, cause: io::Error::new(cause.kind(), cause.to_string()) }
}

#[cfg(test)]
mod tests {
    use failure::{Code, Coded};

    use super::*;

    struct Sink;

    impl Stream for Sink {
        fn read(&self, _: &mut [u8]) -> io::Result<usize> {
            Ok(0)
        }

        fn write(&self, bytes: &[u8]) -> io::Result<usize> {
            if bytes == b"too much" { Err(ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
        }
    }

    fn after_bad_input(steps: &[(Role, &str)], ending: Result<()>) -> Option<Code> {
        let witness = Witness::default();
        witness.denied(Error::BadInput);
        for &(role, text) in steps {
            let stream = witness.stream(Arc::new(Sink), role);
            let _ =
                if text.is_empty() { stream.read(&mut []) } else { stream.write(text.as_bytes()) };
        }
        witness.judge(ending).err().map(|error| error.code())
    }

    #[test]
    fn a_bad_input_is_blamed_only_if_the_program_gave_up_at_it() {
        use Role::*;
        for (steps, code) in [
            (&[][..], Code::BadInput),
            (&[(Errors, "no good\n"), (Output, "half a li")], Code::BadInput),
            (&[(Output, "a buffer\n"), (Errors, "Error: ")], Code::BadInput),
            (&[(Output, "skipped\n")], Code::ProgramFailed),
            (&[(Input, ""), (Errors, "Error: ")], Code::ProgramFailed),
            (&[(Network, "")], Code::ProgramFailed),
            (&[(Output, "too much")], Code::Io),
        ] {
            assert_eq!(after_bad_input(steps, Err(Error::ProgramFailed)), Some(code));
        }
        assert_eq!(after_bad_input(&[], Err(Error::ProgramBroken)), Some(Code::ProgramFaulted));
        assert_eq!(after_bad_input(&[], Ok(())), None);
        assert_eq!(after_bad_input(&[(Output, "too much")], Ok(())), Some(Code::Io));
    }
}
