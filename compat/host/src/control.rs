use format::Version;
use launch::request::{Message, Socket, Trust};
use launch::{Client, Error};
use protocol::function::Order;
use protocol::{CpuId, Major, wire};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use launch::request::Serving;

use crate::{Folder, Machine, Result};

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    Introduce,
    Unlock { authenticator: Vec<u8>, hello: Vec<u8> },
    Reencrypt(Vec<u8>, Major),
    Balance(Vec<u8>, CpuId),
    Invoke { package: Vec<u8>, order: Order, tenant: Option<String> },
    Serving,
    Report,
    Provision,
    StartOver,
    Rotate(Trust),
    KeepCurrent,
    TpmLimits,
    IntroduceForReceipt,
    Receipt(Vec<u8>),
}

pub struct Daemon(pub(crate) Client);

impl Daemon {
    pub fn find(folder: &Folder) -> Result<Option<Self>> {
        Ok(folder.host().find_daemon()?.map(Self))
    }

    pub fn connect(folder: &Folder) -> Result<Self> {
        Ok(Self(folder.host().connect()?))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, command: &Command) -> Result<T> {
        decode(&self.0.ask_in_version_1(&message(command)?)?)
    }
}

pub fn ask<T: DeserializeOwned>(folder: &Folder, command: Command) -> Result<T> {
    let message = message(&command)?;
    let daemon = match message.socket() {
        Socket::Launch => folder.host().find_daemon()?,
        Socket::Admin => Client::at(&folder.host(), Socket::Admin)?,
    };
    decode(&match daemon {
        Some(mut daemon) => daemon.ask_in_version_1(&message)?,
        None => Machine::open(folder.clone())?.0.answer(message, Version(1))?,
    })
}

/// The two have the same encoding.
fn message(command: &Command) -> Result<Message> {
    decode(&wire::encode(command))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(wire::decode(bytes).ok_or(Error::BadAnswer)?)
}
