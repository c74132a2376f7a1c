//! The first release's interface, whose errors have no type.

#![allow(missing_docs)]

use std::net::TcpListener;
use std::path::Path;

use documents::Membership;
use failure::Failure;
use protocol::{CpuId, Period, PoolName, Provider};

use crate::Inventory;

pub struct Office(Inventory);

impl Office {
    pub const PUBLIC_FILE: &str = Inventory::PUBLIC_FILE;

    pub fn create(dir: &Path, minor: Period) -> Result<Self, Failure> {
        Ok(Self(Inventory::create(dir, minor)?))
    }

    pub fn open(dir: &Path) -> Result<Self, Failure> {
        Ok(Self(Inventory::open(dir)?))
    }

    pub fn provider(&self) -> Provider {
        self.0.provider()
    }

    pub fn add(
        &self,
        cpu: CpuId,
        pool: Option<PoolName>,
        signer: String,
        deliver: impl FnOnce(&Membership) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.0.add(cpu, pool, signer, deliver)
    }

    pub fn remove(&self, cpu: CpuId) -> Result<(), Failure> {
        Ok(self.0.remove(cpu)?)
    }
}

pub fn serve(office: &Office, listener: &TcpListener) {
    office.0.serve(listener);
}
