//! What the enclaves do with a keystore, in a major epoch of four leaves.
//!
//! A time is given as a leaf: the first that is kept at that horizon.

use std::sync::LazyLock;

use hibe::Tree;
use protocol::enclave::Host;
use protocol::{Identity, Major, Provider, Refusal, Timestamp};
use tpm::EndorsementKey;

use crate::issuer::{manufacturer, period, tree, us};
use crate::machine::seal;
use crate::storage::{Answer, Op, Summary};

const MAJOR: Major = Major(0);
const MINOR: u32 = 110;

static IDENTITY: LazyLock<Identity> = LazyLock::new(|| Identity {
    provider: Provider { minor: period(MINOR), ..us().provider },
    ..us()
});

/// What the server issues at each time.
static TREES: LazyLock<[Tree; 4]> = LazyLock::new(|| {
    [0, 1, 2, 3].map(|leaf| {
        let mut tree = tree(&IDENTITY, MAJOR.0);
        tree.advance(&manufacturer().params, leaf).unwrap();
        tree
    })
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    /// Opens the keystore, and erases up to this time.
    Rotate(u8),
    /// Prepares at this time, then fetches a key and installs it.
    Provision(u8),
    /// Serves two requests with one reader.
    Serve,
}

/// Three times are enough for an old, a newer and a newest record.
pub const WRITERS: [Job; 5] =
    [Job::Rotate(3), Job::Rotate(2), Job::Provision(0), Job::Provision(2), Job::Provision(3)];

pub fn horizon(leaf: u8) -> Timestamp {
    Timestamp(u64::from(leaf) * u64::from(MINOR)).min(manufacturer().schedule.end(MAJOR))
}

pub fn leaf(horizon: Timestamp) -> u8 {
    IDENTITY.calendar().position(MAJOR, horizon).unwrap() as u8
}

pub fn summary(horizon: Timestamp, tree: Option<&Tree>) -> Summary {
    Summary { horizon: leaf(horizon), oldest: tree.map(|tree| tree.position() as u8) }
}

/// Defines a function that does a job with one build of the keystore. It tells `world` what the
/// enclave tells its host, and asks it for the server's clock.
macro_rules! perform {
    ($name:ident, $keystore:ident) => {
        pub fn $name<H: Host + Clone>(
            job: Job,
            host: H,
            tpm: &EndorsementKey,
            world: impl Fn(Op) -> Result<Answer, Refusal>,
        ) -> Result<(), Refusal> {
            let now = |leaf| horizon(leaf).plus(MINOR.into());
            let report = |writer: $keystore::Writer<H>| {
                let status = writer.status();
                let has_keys = !status.majors.is_empty();
                world(Op::Report { horizon: leaf(status.horizon), has_keys }).map(|_| writer)
            };
            match job {
                Job::Rotate(time) => {
                    let writer = report($keystore::Writer::open(host, &seal())?)?;
                    report(writer.rotate(now(time))?).map(drop)
                }
                Job::Provision(time) => {
                    let owner = (manufacturer().clone(), IDENTITY.clone());
                    let writer = $keystore::Writer::prepare(host, &seal(), tpm, owner, now(time));
                    let writer = report(writer?)?;
                    let Answer::Number(clock) = world(Op::Fetch)? else { unreachable!() };
                    report(writer.install(MAJOR, TREES[usize::from(clock)].clone())?).map(drop)
                }
                Job::Serve => {
                    let reader = $keystore::Reader::new(host, seal());
                    (0..2).try_for_each(|_| {
                        world(Op::Arrive)?;
                        let keys = reader.current()?;
                        let served = summary(keys.horizon(), keys.trees().get(&MAJOR));
                        world(Op::Serve(served)).map(drop)
                    })
                }
            }
        }
    };
}

perform!(on_a_script, crate);
perform!(on_a_tpm, bellerophon_keystore);
