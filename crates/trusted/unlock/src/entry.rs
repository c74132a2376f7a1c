//! How the host drives the stub.
//!
//! It enters the image's last TCS once per [`Step`], with the step in RDI and a
//! [`Mailbox`]'s address in RSI. The stub leaves with RDI zero and a [`Status`] in RSI.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The host's buffer for one step. A message lies at its start.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Mailbox(pub [u64; 80]);

/// The steps, in their only order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Step {
    /// Takes an `Introduction`, and gives a `Hello`.
    Greet = 1,
    /// Takes a `Reply`, decrypts the program, and gives the table's ranges.
    Decrypt = 2,
    /// Checks each page's final permissions, and opens the gate.
    Open = 3,
}

/// How a step ended. After any failure, the instance refuses every step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum Status {
    /// The step succeeded.
    Done = 0,
    /// It was not this step's turn.
    OutOfOrder = 1,
    /// The mailbox is misaligned, or not wholly outside the enclave.
    BadMailbox = 2,
    /// The reply is not from the manufacturer's enclave, or not for this exchange.
    BadPeer = 3,
    /// The key does not open the program.
    BadKey = 4,
    /// A page does not have its final permissions.
    BadPermissions = 5,
    /// A thread of the program was entered before [`Step::Open`]. This one is not final.
    Closed = 6,
}

impl Mailbox {
    /// A mailbox that holds `message`, then zeros.
    pub fn new<T: IntoBytes + Immutable>(message: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut mailbox = Self([0; _]);
        mailbox
            .as_mut_bytes()
            .iter_mut()
            .zip(message.as_bytes())
            .for_each(|(to, from)| *to = *from);
        mailbox
    }

    /// The message at the start.
    pub fn message<T: FromBytes + IntoBytes>(&self) -> T {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut message = T::new_zeroed();
        message.as_mut_bytes().iter_mut().zip(self.as_bytes()).for_each(|(to, from)| *to = *from);
        message
    }
}
