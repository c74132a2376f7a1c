use std::sync::Arc;

use clock::{Clock, Reading, SystemClock};
use disk::Document;
use failure::Failure;
use protocol::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Folder;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClockRecord {
    #[serde(with = "documents::time::timestamp")]
    pub time: Timestamp,
    pub boot: String,
    pub uptime: u64,
}

impl Document for ClockRecord {
    const KIND: &str = Reading::KIND;
    const ABOUT: &str = Reading::ABOUT;
}

pub struct Jump {
    pub certain: Timestamp,
    pub failure: Failure,
}

impl ClockRecord {
    pub fn take() -> Self {
        let Reading { time, boot, uptime } = SystemClock.reading();
        Self { time, boot, uptime }
    }

    pub fn jump(&self, folder: &Folder, major: Period) -> Option<Jump> {
        let now = Reading { time: self.time, boot: self.boot.clone(), uptime: self.uptime };
        let jump = daemon::Jump::find(&folder.host(), &now, major)?;
        Some(Jump { certain: jump.certain, failure: daemon::Error::from(jump).into() })
    }
}

pub fn system() -> Arc<dyn Clock> {
    Arc::new(SystemClock)
}
