//! Waits for clocks. A descriptor is always ready: the host cannot be asked, so a read may block.

use crate::errno::{Answer, Errno, require};
use crate::{Call, clock, rights};

const SUBSCRIPTION: u64 = 48;
const EVENT: u64 = 32;
const CLOCK: u64 = 0;
const FD_READ: u64 = 1;
const FD_WRITE: u64 = 2;
const ABSOLUTE: u64 = 1;

/// What a subscription will give, and after how long.
struct Event {
    wait: u64,
    words: [u64; 4],
}

impl Call<'_, '_> {
    /// Reads the list twice, so as to allocate nothing for it.
    pub fn poll_oneoff(&mut self, [list, events, count, happened]: [u64; 4]) -> Answer {
        require(count > 0, Errno::Inval)?;
        self.memory.check(events, EVENT * count)?;
        self.memory.check(happened, 4)?;
        let places = (0..count).map(|index| list + SUBSCRIPTION * index);
        let (mut wait, mut knows_time, mut due) = (u64::MAX, false, 0);
        for at in places.clone() {
            wait = wait.min(self.event(at, &mut knows_time)?.wait);
        }
        for at in places {
            let event = self.event(at, &mut knows_time)?;
            if event.wait <= wait {
                self.memory.put_words(events + EVENT * due, event.words)?;
                due += 1;
            }
        }
        if wait > 0 {
            self.commit_removals();
            self.clock.sleep(self.host, wait);
        }
        self.memory.put_u32(happened, due)
    }

    fn event(&mut self, at: u64, knows_time: &mut bool) -> Answer<Event> {
        let [user_data, kind, subject, time, _precision, flags] = self.memory.words(at)?;
        let (kind, subject) = (kind & 0xff, subject & 0xffff_ffff);
        let outcome = match kind {
            CLOCK if flags & ABSOLUTE == 0 => clock::check(subject).map(|()| (time, 0)),
            CLOCK => {
                if !std::mem::replace(knows_time, true) {
                    self.now();
                }
                self.clock.reading(subject).map(|now| (time.saturating_sub(now), 0))
            }
            FD_READ => self.ready(subject, rights::FD_READ).map(|bytes| (0, bytes)),
            FD_WRITE => self.ready(subject, rights::FD_WRITE).map(|_| (0, 1)),
            _ => return Err(Errno::Inval),
        };
        let (wait, bytes) = outcome.unwrap_or_default();
        let errno = outcome.map_or_else(|errno| errno as u64, |_| 0);
        Ok(Event { wait, words: [user_data, errno | kind << 16, bytes, 0] })
    }

    /// The bytes left in a file. Of a stream, only that there may be one.
    fn ready(&mut self, fd: u64, right: u64) -> Answer<u64> {
        let descriptor = self.descriptors.get(fd, right | rights::POLL_FD_READWRITE)?;
        let Some(file) = descriptor.node() else { return Ok(1) };
        Ok(self.tree.stat(file)?.size.saturating_sub(descriptor.position))
    }
}
